import shutil
import tarfile
from pathlib import Path

import pytest

RELEASES = sorted((Path(__file__).parents[1] / "data").glob("release_*"))


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path_factory):
    """A folder with all that scripts/record_release.py kept of a release."""
    folder = tmp_path_factory.mktemp(request.param.name)
    with tarfile.open(request.param / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    shutil.copy(request.param / "names.json", folder)
    return folder
