import subprocess
import sys

from dermcil.datasets.images import scan_directory
from layouts import write_image, write_mask


def test_scan_lists_images_and_excludes_other_files(tmp_path):
    kept = ["a/1.jpg", "a/2.PNG", "a/face_mask.png", "a/1_lesion.png", "b/damask.bmp", "mask/1.jpg"]
    for name in [*kept, "a/1_mask.png", "a/2mask.png", "ISIC_7_segmentation.png", "masks/1.png"]:
        write_image(tmp_path / name)
    for name in ["b/orphan_mask.png", "IMD2_roi/IMD2_R1_Label4.bmp", "__MACOSX/a/1.png"]:
        write_mask(tmp_path / name)
    for name in [".DS_Store", "a/._1.jpg", "Thumbs.db", "LICENSE.txt", "a/bad.jpg", "a/x.heic"]:
        (tmp_path / name).write_text("BM, and yet not an image")
    write_image(tmp_path / "b/x.jpg").rename(tmp_path / "b/no_extension")
    (tmp_path / "b/circle").symlink_to(tmp_path)
    expected = [*kept, "a/bad.jpg", "a/x.heic", "b/no_extension"]
    assert scan_directory(tmp_path)[0] == sorted(tmp_path / name for name in expected)


def test_reading_data_sets_does_not_import_torch():
    code = "import sys, dermcil.datasets.prepare; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
