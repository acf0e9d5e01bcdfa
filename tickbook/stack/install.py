"""The process that installs one tool. Nothing else imports rattler."""

import asyncio
import fcntl
import os
import shutil
import signal
import sys

import rattler

from tickbook.stack.tools import Tool


async def install(tool: Tool) -> None:
    tool.prefix.parent.mkdir(parents=True, exist_ok=True)
    # One lock for all tools, so that two installs never draw over each other's progress bars.
    with tool.prefix.with_name("install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if tool.is_installed():
            return
        print(f"Installing {tool.package} {tool.version} into the cache", file=sys.stderr)
        if tool.prefix.exists():
            shutil.rmtree(tool.prefix)
        downloads = tool.prefix.with_name(f"{tool.prefix.name}.downloads")
        records = await rattler.solve(
            ["conda-forge"],
            [f"{tool.package}={tool.version}"],
            gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, tool.prefix, cache_dir=downloads / "packages")
        shutil.rmtree(downloads)
        os.sync()
        files = [path.relative_to(tool.prefix) for path in tool.prefix.rglob("*") if path.is_file()]
        draft = tool.marker.with_suffix(".draft")
        draft.write_text("\n".join(map(str, files)), encoding="utf-8")
        draft.replace(tool.marker)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(install(Tool(*sys.argv[1:])))
    except Exception as error:  # rattler's errors share no base class.
        sys.exit(str(error))
