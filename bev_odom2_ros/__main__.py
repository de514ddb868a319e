"""`python -m bev_odom2_ros` is `bev-odom2`."""

import sys

from bev_odom2_ros.cli.main import main

sys.exit(main())
