"""Errors that a user can act on. Entry points print them as one line."""


class OdometryError(Exception):
    """Base of every error that this package raises deliberately."""


class SettingsError(OdometryError):
    """A setting is unknown, missing or out of range."""


class CalibrationError(OdometryError):
    """The intrinsics or the mount are implausible, or do not match the images."""


class FrameError(OdometryError):
    """One image or its stamp is unusable. Later frames may be usable."""


class RecordingError(OdometryError):
    """A recording or trajectory cannot be read or written."""


class ModelError(OdometryError):
    """A model or checkpoint cannot be found, read or run."""


class EvaluationError(OdometryError):
    """Two trajectories cannot be compared."""
