import re
from dataclasses import fields

import yaml

from bev_odom2_ros.gnss.settings import GnssSettings

from helpers import ROOT


def test_bundled_config_has_default_values():
    (section,) = yaml.safe_load((ROOT / "config/bridge.yaml").read_text()).values()
    assert GnssSettings().with_overrides(section["ros__parameters"]) == GnssSettings()


def test_config_and_manual_name_every_setting():
    for path in ("config/bridge.yaml", "docs/gnss.md"):
        assert {field.name for field in fields(GnssSettings)} <= set(re.findall(r"\w+", (ROOT / path).read_text()))
