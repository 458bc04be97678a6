"""The presets: sweeps that come with vemodels. Each file's first line says what it shows."""

from pathlib import Path

from vemodels.errors import unknown

DEFAULT = ("catch-polytope", "catch-kmeans", "four-rooms-polytope", "four-rooms-kmeans")


def available() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def find(name: str) -> Path:
    if name.lower() not in available():
        raise unknown("preset", name, available())
    return available()[name.lower()]


def describe(name: str) -> str:
    return find(name).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
