"""The programs that the tests drive. `make test` runs this first, to install the missing ones."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tickbook.stack import tools

JDK = tools.Tool("openjdk", "21.0.10")
KUBERNETES = tools.Tool("kubernetes-server", "1.34.3")
ETCD = tools.Tool("etcd", "3.4.16")
RAY_VERSION = "2.61.0"


def ray():
    """The `ray` command. It has an environment of its own, since Tickbook does not depend on it."""
    prefix = tools.Tool("ray", f"{RAY_VERSION}-py{sys.version_info.minor}").prefix
    if not (prefix / ".installed").exists():
        print(f"Installing Ray {RAY_VERSION} into the cache", file=sys.stderr)
        uv, wanted = [find_uv_bin(), "--quiet"], f"ray[default]=={RAY_VERSION}"
        subprocess.check_call([*uv, "venv", "--clear", "--python", sys.executable, prefix])
        subprocess.check_call(
            [*uv, "pip", "install", "--compile-bytecode", "--python", prefix, wanted]
        )
        (prefix / ".installed").touch()
    return prefix / "bin" / "ray"


def chromium():
    """Playwright's `executable_path`: the browser on PATH, or None for Playwright's own."""
    names = ["chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


def install_chromium():
    linux_root = sys.platform == "linux" and os.geteuid() == 0
    if linux_root and platform.freedesktop_os_release()["ID"] == "debian":
        subprocess.check_call(["apt-get", "update", "-qq"])
        subprocess.check_call(
            ["apt-get", "install", "-qq", "--no-install-recommends", "chromium"],
            env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
            stdout=subprocess.DEVNULL,
        )
    else:
        libraries = ["--with-deps"] if linux_root else []
        subprocess.check_call(
            [sys.executable, "-m", "playwright", "install", *libraries, "chromium"]
        )


def has_jdk():
    # macOS has a `javac` even with no JDK, so it must be run.
    javac = shutil.which("javac")
    return javac and subprocess.run([javac, "-version"], capture_output=True).returncode == 0


def install_missing(jdk_link):
    tools.program("temporal")
    tools.program("postgres")
    KUBERNETES.program("kube-apiserver")
    ETCD.program("etcd")
    ray()
    if not chromium():
        print("Installing Chromium", file=sys.stderr)
        install_chromium()
    if not has_jdk():
        jdk_link.unlink(missing_ok=True)
        jdk_link.symlink_to(JDK.program("javac").resolve().parents[1])


if __name__ == "__main__":
    install_missing(Path(sys.argv[1]))
