"""Starting another of our processes."""

import site
import sys


def python_command(module: str) -> list[str]:
    """Run one of our modules so that neither the working folder nor the environment can supply code."""
    in_user_site = site.ENABLE_USER_SITE and __file__.startswith(site.getusersitepackages())
    return [sys.executable, *(("-E", "-P") if in_user_site else ("-I",)), "-B", "-X", "utf8", "-m", module]
