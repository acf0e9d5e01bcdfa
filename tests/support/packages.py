"""Python packages for scripts to depend on."""

import zipfile


def publish(folder, name, version=1, source=""):
    """Write the wheel of a package that has one module."""
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        info, metadata = f"{name}-{version}.dist-info", f"Name: {name}\nVersion: {version}\n"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\n{metadata}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
