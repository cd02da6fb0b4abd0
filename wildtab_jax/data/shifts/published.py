"""Facts about the published files."""

from collections.abc import Mapping
from typing import NamedTuple

LICENCE = "CC BY-NC-SA 4.0 (attribution, non-commercial, share-alike)"


class Archive(NamedTuple):
    title: str
    file_name: str
    url: str
    size: str
    sha256: str


class Member(NamedTuple):
    """A CSV file. It is found by the end of its path, whatever the folders above are called."""

    ending: str
    rows: int
    sha256: str | None = None


class Published(NamedTuple):
    """One data set.

    Attributes:
        members: In name order, which is the order in which rows are numbered.
        columns: Those that must be present.
        rest_are_inputs: Whether every other column is an input, and so must be in every file.
    """

    archive: Archive
    members: Mapping[str, Member]
    columns: tuple[str, ...]
    rest_are_inputs: bool = False


VESSEL_INPUTS = (
    *("draft_aft_telegram", "draft_fore_telegram", "stw", "diff_speed_overground"),
    *("awind_vcomp_provider", "awind_ucomp_provider", "rcurrent_vcomp", "rcurrent_ucomp"),
    *("comb_wind_swell_wave_height", "timeSinceDryDock"),
)
WEATHER_FACTS = (
    *("fact_time", "fact_latitude", "fact_longitude"),
    *("fact_temperature", "fact_cwsm_class", "climate"),
)

_VESSEL = Archive(
    "Shifts vessel power",
    "power_consumption_upload.zip",
    "https://zenodo.org/records/7684813/files/power_consumption_upload.zip?download=1",
    "1.1 million rows, about 130 MB unpacked",
    "160b852ec525d7bee1599455795457c26eceba59bfe36b9016cca82ed4a6c82f",
)
_WEATHER = Archive(
    "Shifts weather",
    "canonical-partitioned-dataset.tar",
    "https://storage.yandexcloud.net/yandex-research/shifts/weather/canonical-partitioned-dataset.tar",
    "7.5 GB",
    "a0ebb45789329846415ca31b3c110956f975928bed7f5d0726bfb02044e0edf1",
)


def _vessel(folder: str, **files: tuple[int, str]) -> Published:
    members = {name: Member(f"{folder}/{name}.csv", *facts) for name, facts in files.items()}
    return Published(_VESSEL, members, (*VESSEL_INPUTS, "time_id", "power"))


_WEATHER_ROWS = {
    "dev_in": 50_000,
    "dev_out": 50_000,
    "eval_in": 561_105,
    "eval_out": 576_626,
    "train": 3_129_592,
}

PUBLISHED = {
    "vpower_r": _vessel(
        "real_data",
        dev_in=(18_368, "75419bfde8e0ffa238225e0af11347597d3aa4c788f05402f8f55f77c94599c3"),
        dev_out=(18_368, "fd38c26cd07ecec710fab65e1f81dd6a9f3133fea7e85805f542f1d428f766f4"),
        train=(530_706, "9ed9da98990d02236e06df34b6412f7241b3b39e6e7b641e5581f6dc6eef16f3"),
    ),
    "vpower_s": _vessel(
        "synthetic_data",
        dev_in=(18_108, "7472d7e7b90f1e5792120b8987fc8a54672873846ec80b620201d597d147c5f8"),
        dev_out=(18_108, "f3eea616d96332caf29a4cfa9161f0a03373a2addd14a1a450fc8747c280ab9b"),
        train=(523_190, "c445eb9560fab49716b900d8c2eef8bfe81454b8f26c8de704cba522da81ed7f"),
    ),
    "weather": Published(
        _WEATHER,
        {
            name: Member(f"shifts_canonical_{name}.csv", rows)
            for name, rows in _WEATHER_ROWS.items()
        },
        WEATHER_FACTS,
        rest_are_inputs=True,
    ),
}
