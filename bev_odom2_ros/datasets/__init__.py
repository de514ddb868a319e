"""One reader per dataset layout, all of which return a `Dataset`."""
