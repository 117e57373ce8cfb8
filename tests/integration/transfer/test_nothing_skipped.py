"""An argument or a file that a transfer cannot serve is refused, not passed over."""

import fsspec
import pytest

from sts_sdk import InvalidArgument


def test_fsspecs_put_refuses_a_link_to_a_folder(signed_in, box, tmp_path):
    for folder in ("tree", "elsewhere"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file").write_text("data")
    (tmp_path / "tree/link").symlink_to(tmp_path / "elsewhere")
    fs = fsspec.filesystem("sts", skip_instance_cache=True)
    with pytest.raises(InvalidArgument, match="link to a folder"):
        fs.put(str(tmp_path / "tree"), f"{box.bucket}/tree", recursive=True)
    assert box.keys() == []


@pytest.mark.parametrize("command", ["cp", "mv"])
def test_a_download_refuses_a_content_type(sts_sdk, signed_in, box, command):
    box.write("k")
    assert "--content-type" in sts_sdk(command, f"s3://{box.bucket}/k", "file", "--content-type", "a/b", code=2).err
    assert box.keys() == ["k"]
