import errno
import io
import zipfile

import pyrage
import pytest

from tickbook.admin.archive import Archive

KEY = pyrage.x25519.Identity.generate()


class BrieflyFullDisk(io.BytesIO):
    def write(self, data):
        if len(data) > 500:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


@pytest.mark.parametrize("size", [1000, 200_000])
def test_a_failed_write_is_reported_also_in_the_last_chunk(size):
    with zipfile.ZipFile(BrieflyFullDisk(), "w") as zipped, pytest.raises(OSError, match="space"):
        Archive(zipped, KEY).add("file", io.BytesIO(bytes(size)))
