"""Writes pictures/: one drawing, as Pillow saves it in many ways, and a CIFAR batch as Python pickles it."""

import pickle
from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(__file__).parent / "pictures"
# What turns an upright image into the stored one, by Exif orientation.
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
TURNS |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    rows, columns = np.mgrid[:8, :12]
    rgb = Image.fromarray(np.stack([30 * rows, 20 * columns, 200 - 10 * rows], -1).astype(np.uint8))
    rgb.save(FOLDER / "rgb.png")
    rgb.convert("RGBA").save(FOLDER / "rgb-alpha.png")
    rgb.quantize().save(FOLDER / "rgb-palette.png")
    Image.fromarray((30 * rows).astype(np.uint8)).save(FOLDER / "grey.jpg", quality=100)
    Image.fromarray((30 * 257 * rows).astype(np.uint16)).save(FOLDER / "grey-16.png")
    best = {"quality": 100, "subsampling": 0, "optimize": True}
    rgb.save(FOLDER / "rgb-progressive.jpg", progressive=True, **best)
    rgb.convert("CMYK").save(FOLDER / "rgb-cmyk.jpg", **best)
    for orientation, turn in TURNS.items():
        exif = Image.Exif()
        exif[0x112] = orientation
        rgb.transpose(Image.Transpose[turn]).save(FOLDER / f"rgb-turned-{orientation}.jpg", exif=exif, **best)
    rgb.transpose(Image.Transpose[TURNS[8]]).save(FOLDER / "rgb-turned-8.png", exif=exif)
    rgb.resize((4, 4), Image.Resampling.BILINEAR, box=(2, 0, 10, 8)).save(FOLDER / "scaled.png")

    data = (np.arange(2 * 3072) % 251).astype(np.uint8).reshape(2, 3072)
    batch = {b"batch_label": b"test", b"labels": [3, 9], b"fine_labels": [99, 0], b"data": data}
    (FOLDER / "batch.pickle").write_bytes(pickle.dumps(batch, protocol=4))


if __name__ == "__main__":
    main()
