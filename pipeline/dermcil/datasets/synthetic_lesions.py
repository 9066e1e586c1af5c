"""Rendering lesion-like images. They imitate dermoscopy loosely and have no medical meaning."""

import numpy as np
from PIL import Image

VIEW_SIZE = 224
_TRAIT_STD = 0.22  # standard deviation of a lesion's traits, which sets the difficulty

# Each class's mean traits, from 0 to 1.
TRAITS = {
    #         dark  red  ragged network dots vessels scale pale centre
    "nv":    (0.55, 0.15, 0.15, 0.65, 0.25, 0.00, 0.00, 0.00),
    "mel":   (0.80, 0.20, 0.70, 0.50, 0.50, 0.10, 0.05, 0.20),
    "bkl":   (0.45, 0.10, 0.40, 0.10, 0.60, 0.00, 0.40, 0.00),
    "bcc":   (0.25, 0.50, 0.40, 0.00, 0.30, 0.70, 0.05, 0.20),
    "akiec": (0.20, 0.55, 0.60, 0.05, 0.05, 0.25, 0.70, 0.05),
    "vasc":  (0.60, 0.90, 0.20, 0.00, 0.45, 0.10, 0.00, 0.00),
    "df":    (0.40, 0.30, 0.15, 0.45, 0.00, 0.05, 0.05, 0.75),
}  # fmt: skip


def render_view(
    canvas: Image.Image, rng: np.random.Generator, gains: tuple[float, float, float]
) -> Image.Image:
    """Render one photograph with a random angle, distance, exposure and artifacts.

    Args:
        canvas: Output of `render_lesion`.
        rng: Source of randomness.
        gains: Factors for the red, green and blue channels.

    Returns:
        An RGB image of `VIEW_SIZE` × `VIEW_SIZE` pixels.
    """
    rotated = canvas.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    half = rotated.width * rng.uniform(0.26, 0.32)
    x, y = rotated.width * (0.5 + rng.uniform(-0.03, 0.03, 2))
    box = (x - half, y - half, x + half, y + half)
    crop = rotated.resize((VIEW_SIZE, VIEW_SIZE), Image.Resampling.BILINEAR, box)
    grid_x, grid_y = _make_grid(VIEW_SIZE)
    shade = rng.uniform(0.9, 1.08) * (1 - rng.uniform(0, 0.3) * (grid_x**2 + grid_y**2))
    if rng.uniform() < 0.35:  # the dermoscope's round field
        shade *= _compute_ramp(rng.uniform(0.95, 1.2) - np.hypot(grid_x, grid_y), 0.04)
    if rng.uniform() < 0.35:  # a ruler's ticks
        ruler = _compute_ridge(grid_y - rng.uniform(0.5, 0.75), 0.14)
        ticks = _compute_ridge(np.sin(28 * grid_x), 0.6) * ruler
        shade *= 1 - np.minimum(2 * ticks, 0.85)
    for _ in range(rng.choice([0, 0, 1, 3, 10])):  # hairs
        a, b, c = rng.normal(0, (0.5, 0.8, 0.3)).tolist()
        shade *= 1 - 0.6 * _compute_ridge(grid_y - a - b * grid_x - c * grid_x**2, 0.012)
    pixels = np.asarray(crop, np.float32) * shade[..., None] * np.array(gains, np.float32)
    return _convert_to_image(pixels)


def render_lesion(label: str, rng: np.random.Generator) -> Image.Image:
    """Render a lesion on skin. Every step is continuous, so rounding moves a pixel by one level.

    Args:
        label: Key of `TRAITS`.
        rng: Source of randomness.

    Returns:
        An RGB image that is larger than a view, so that views can rotate and shift.
    """
    traits = np.clip(rng.normal(TRAITS[label], _TRAIT_STD), 0, 1).tolist()
    dark, red, ragged, network, dots, vessels, scale, pale = traits
    size = 288
    x, y = _make_grid(size)

    def draw_noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.normal(size=(cells, cells)).astype(np.float32))
        return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))

    radius = np.hypot(x, y * rng.uniform(1, 1.4)) / rng.uniform(0.28, 0.48)
    radius = radius + ragged * (0.22 * draw_noise(9) + 0.07 * draw_noise(24))
    body = _compute_ramp(1 - radius, rng.uniform(0.08, 0.3))
    skin = _blend_colors((238, 198, 184), (196, 150, 118), rng.uniform())
    brown = _blend_colors((205, 155, 115), (55, 34, 28), dark)
    pigment = _blend_colors(brown, (190, 40, 75), 0.75 * red)
    dot_color = _blend_colors((35, 25, 30), (100, 10, 50), red)
    vessel_area = vessels * _compute_ramp(1.1 - radius, 0.2)
    layers = [
        (pigment, body * (0.85 + (0.05 + 0.15 * ragged) * draw_noise(14))),
        ((60, 36, 24), 0.7 * network * body * _compute_ridge(draw_noise(60), 0.3)),
        (dot_color, dots * body * _compute_ramp(draw_noise(44) - 1.1, 0.3)),
        ((238, 226, 222), pale * _compute_ramp(0.5 - radius, 0.3)),
        ((190, 25, 35), vessel_area * _compute_ridge(draw_noise(16), 0.1)),
        ((248, 242, 225), scale * body * _compute_ramp(draw_noise(34) - 0.8, 0.3)),
    ]
    pixels = skin + (4 * draw_noise(12) + 3 * draw_noise(110))[..., None]
    for color, opacity in layers:
        pixels = _blend_colors(pixels, color, np.clip(opacity, 0, 1)[..., None])
    return _convert_to_image(pixels)


def _make_grid(size: int) -> tuple[np.ndarray, np.ndarray]:
    line = np.linspace(-1, 1, size, dtype=np.float32)
    return line[None, :], line[:, None]


def _blend_colors(start: object, end: object, fraction: float | np.ndarray) -> np.ndarray:
    first, last = np.asarray(start, np.float32), np.asarray(end, np.float32)
    return first + (last - first) * fraction


def _compute_ramp(values: np.ndarray, width: float) -> np.ndarray:
    return np.clip(0.5 + values / (2 * width), 0, 1)


def _compute_ridge(values: np.ndarray, width: float) -> np.ndarray:
    return np.clip(1 - np.abs(values) / width, 0, 1)


def _convert_to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.clip(np.rint(pixels), 0, 255).astype(np.uint8))
