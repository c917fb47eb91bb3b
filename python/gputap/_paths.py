"""Where the package keeps its files."""

import os

PACKAGE = os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """The folder of gputap.h and gputap.hpp."""
    return os.path.join(PACKAGE, "include")


def library_path() -> str:
    """The packaged libgputap.so. If the process has another already, this one forwards to it."""
    return os.path.join(PACKAGE, "lib", "libgputap.so")


def cli_path() -> str:
    """The command that came with this package, whether or not its environment is active."""
    import shutil
    import sysconfig

    # Installers put scripts in PREFIX/bin for PREFIX/lib/pythonX.Y/site-packages, or in bin beside the package.
    folders = [os.path.join(PACKAGE, "../bin"), os.path.join(PACKAGE, "../../../../bin"), sysconfig.get_path("scripts")]
    return shutil.which("gputap", path=os.pathsep.join(folders)) or "gputap"
