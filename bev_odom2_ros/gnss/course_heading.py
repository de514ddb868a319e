"""Derives the heading from the course over ground while there is no odometry."""

import cmath
import math

MIN_SPEED_SIGMAS = 3.0  # the course is observable above this ratio of speed to velocity standard deviation
MIN_SPEED = 0.1  # m/s
SIDESLIP_SIGMA = 0.15
UNKNOWN_DIRECTION_SIGMA = 1.0  # after a stop the robot is assumed to drive forwards; reversing is within 3 sigma


class CourseHeading:
    """Keeps the angle between the heading and the velocity that the odometry last measured, until the robot stops."""

    def __init__(self, body_velocity: complex) -> None:
        self._slip_angle = cmath.phase(body_velocity) if abs(body_velocity) > MIN_SPEED else None

    def estimate_heading(self, velocity: complex, velocity_sigma: float) -> tuple[float, float] | None:
        """Return the yaw and its standard deviation, or None if the course is unobservable."""
        if abs(velocity) < max(MIN_SPEED_SIGMAS * velocity_sigma, MIN_SPEED):
            self._slip_angle = None
            return None
        course_sigma = velocity_sigma / abs(velocity)
        if self._slip_angle is None:
            return cmath.phase(velocity), math.hypot(course_sigma, UNKNOWN_DIRECTION_SIGMA)
        return cmath.phase(velocity) - self._slip_angle, math.hypot(course_sigma, SIDESLIP_SIGMA)
