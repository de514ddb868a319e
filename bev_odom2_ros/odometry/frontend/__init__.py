"""The front end: image preprocessing, patch selection and patch tracking."""
