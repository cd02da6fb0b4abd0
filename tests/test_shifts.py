"""The paper's data path, on small made-up archives served from the loopback address."""

import hashlib
import http.server
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from experiments.made_up_shifts import write_vessel, write_weather
from tests.helpers import SMALL
from wildtab_jax.config import load_config
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.load import load_folds
from wildtab_jax.data.shifts.published import PUBLISHED, VESSEL_INPUTS

CONFIGS = ["vpower_r", "vpower_s", "weather", "weather_classification"]


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    vessel = write_vessel(folder, scale=0.01)
    return {"vpower_r": vessel, "vpower_s": vessel, "weather": write_weather(folder, scale=0.001)}


@pytest.fixture(autouse=True)
def server(archives, tmp_path, monkeypatch):
    """Stands in for the publishers. `faults` lists what goes wrong with the next requests."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            fault = httpd.faults.pop(0) if httpd.faults else None
            content = archives[self.path.strip("/")].read_bytes() + b"\0" * (fault == "altered")
            self.send_response(503 if fault == "busy" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:100] if fault else b"")
            self.wfile.write(b"" if fault in ("busy", "cut") else content[100 if fault else 0 :])

        def log_message(self, *_):
            pass

    httpd = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.requests, httpd.faults = 0, []
    threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("WILDTAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("wildtab_jax.data.shifts.download.sleep", lambda _: None)
    for name, published in PUBLISHED.items():
        archive = published.archive._replace(
            url=f"http://127.0.0.1:{httpd.server_port}/{name}",
            sha256=hashlib.sha256(archives[name].read_bytes()).hexdigest(),
        )
        monkeypatch.setitem(PUBLISHED, name, published._replace(archive=archive))
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def load(name, **settings):
    overrides = {f"data.{field}": value for field, value in settings.items()}
    return load_folds(load_config(f"configs/{name}.py", overrides)[1].data)[0]


def search(project, name, *flags, code=0):
    small = [f"--config.{field}={value}" for field, value in SMALL.items()]
    command = [f"--config=configs/{name}.py:quick", f"--workdir={project.workdir}", *small, *flags]
    return project.command(*command, code=code)


@pytest.mark.parametrize("name", CONFIGS)
def test_configs_have_the_papers_settings_and_a_quick_form(name):
    _, config = load_config(f"configs/{name}.py", {})
    sizes = (512, 1024) if name.startswith("weather") else (64, 128)
    assert (config.model.width, config.train.batch_size) == sizes
    assert (config.train.steps, config.train.epochs, config.train.evaluations) == (None, 100, 100)
    workdir, quick = load_config(f"configs/{name}.py:quick", {})
    assert (workdir, quick.data, quick.train.evaluations) == (f"{name}_quick", config.data, 10)


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.page
def test_one_command_downloads_splits_trains_and_reports(project, name):
    shown = search(project, name, "--config.search.space.lr=0.03", "--config.train.steps=300")
    assert "worst_out equals average_out" in shown
    assert ("cross zero" in shown) == (name in ("vpower_s", "weather"))
    results = project.read("results.csv")
    assert "note" not in results
    score = results.query("selection == 'average_in' and split == 'test_in'").iloc[0]
    # Well beyond a constant prediction, which scores 2,400, 8 and 55%.
    if name == "weather_classification":
        assert score["metric"] == "accuracy"
        assert 50 < score["mean"] < 62  # half the rows are pure chance
    else:
        assert score["mean"] < (4 if name == "weather" else 800)


def test_first_use_shows_the_licence_and_later_uses_need_only_the_binary_cache(
    server, tmp_path, capsys
):
    first = load("weather")
    shown = capsys.readouterr().err
    assert "CC BY-NC-SA 4.0" in shown
    assert "7.5 GB" in shown
    shutil.rmtree(tmp_path / "cache" / "downloads")
    assert load("weather").fingerprint == first.fingerprint
    assert (server.requests, capsys.readouterr().err) == (1, "")


def test_vessel_splits_follow_the_reconstruction(archives):
    dataset = load("vpower_r")
    with zipfile.ZipFile(archives["vpower_r"]) as archive:
        files = {
            name: pd.read_csv(archive.open(f"power_consumption_upload/real_data/{name}.csv"))
            for name in ("dev_in", "dev_out", "train")
        }
    table = pd.concat(files).reset_index(level=0, names="file").reset_index(drop=True)
    parts = {name: table.iloc[split.rows] for name, split in dataset.splits.items()}
    for name, split in dataset.splits.items():
        np.testing.assert_allclose(split.targets, parts[name]["power"])
    assert [each.column for each in dataset.columns] == list(VESSEL_INPUTS)
    assert list(parts["test_in"]["file"]) == ["dev_in"] * len(files["dev_in"])
    assert list(parts["test_out"]["file"]) == ["dev_out"] * len(files["dev_out"])
    assert len(parts["valid_in"]) == len(files["dev_in"])

    latest = table[table["file"] == "train"].nlargest(-(-len(files["train"]) // 20), "time_id")
    assert set(parts["valid_out"].index) == set(latest.query("awind_vcomp_provider >= 19").index)
    assert len(parts["train"]) + len(parts["valid_in"]) == len(files["train"]) - len(latest)
    assert parts["train"]["time_id"].max() < latest["time_id"].min()
    edges = [-np.inf, 9, 14, 19, np.inf]
    intervals = pd.cut(parts["train"]["awind_vcomp_provider"], edges, right=False, labels=False)
    np.testing.assert_array_equal(dataset.splits["train"].domains.codes, intervals)
    assert "the paper's 554,642" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "setting",
    [
        {"valid_share": 0.1},
        {"source_bins": "5,15"},
        {"split_seed": 1},
        {"train_fraction": 0.5},
        {"drop": "STW"},
    ],
)
def test_vessel_settings_change_the_data(setting):
    assert load("vpower_r", **setting).fingerprint != load("vpower_r").fingerprint


def test_a_setting_that_the_data_set_fixes_is_refused():
    with pytest.raises(UserError, match=r"data\.target cannot be set for weather"):
        load("weather", target="fact_latitude")


def test_weather_quirks():
    dataset = load("weather_classification")
    sizes = {name: len(split.rows) for name, split in dataset.splits.items()}
    assert sizes == {
        "train": 3130 - 2,
        "valid_in": 50,
        "valid_out": 50,
        "test_in": 561,
        "test_out": 577,
    }
    assert dataset.splits["train"].sources == ["dry", "mild temperate", "tropical"]
    assert dataset.splits["test_out"].sources == ["polar", "snow"]
    assert dataset.target.classes == ["0", "10", "11", "12", "13", "20", "21", "22", "23"]
    assert dataset.splits["train"].inputs.shape[1] == 123
    columns = {each.column: each for each in dataset.columns}
    assert not any(name.startswith("fact_") or name == "climate" for name in columns)
    assert columns["gfs_soil_temperature"].mean == pytest.approx(10, abs=0.5)
    assert all(np.abs(split.inputs).max() < 6 for split in dataset.splits.values())


def test_a_busy_server_and_a_broken_connection_are_retried(server):
    server.faults = ["busy", "cut"]
    assert not load("vpower_r").caveat
    assert server.requests == 3


def test_jobs_that_start_together_download_once(server):
    with ThreadPoolExecutor(4) as pool:
        real, synthetic, *again = pool.map(load, ["vpower_r", "vpower_s"] * 2)
    assert [each.fingerprint for each in again] == [real.fingerprint, synthetic.fingerprint]
    assert server.requests == 1


def test_no_network_is_a_short_error_with_the_way_on(project, server):
    server.shutdown()
    server.server_close()
    error = search(project, "vpower_r", code=2).split("error: ")[1]
    assert PUBLISHED["vpower_r"].archive.url in error
    assert "--config.data.path" in error
    assert len(error.splitlines()) == 2
    assert not project.workdir.exists()


def test_a_wrong_checksum_is_refused_but_may_be_used_knowingly(project, server, archives):
    server.faults = ["altered"]
    error = search(project, "vpower_r", code=2)
    content = archives["vpower_r"].read_bytes()
    assert hashlib.sha256(content).hexdigest() in error
    assert hashlib.sha256(content + b"\0").hexdigest() in error
    assert server.requests == 1

    assert "differ from the published" in search(project, "vpower_r", error.split()[-1])
    assert "differ from the published" in project.command("report", f"--workdir={project.workdir}")
    splits = pd.read_parquet(project.workdir / "splits.parquet")
    for table in (project.read("results.csv"), project.read("runs.csv"), splits):
        assert table["note"].str.contains("differ from the published").all()


def test_the_users_own_archive_or_folder_needs_no_download(server, archives, tmp_path):
    with tarfile.open(archives["weather"]) as archive:
        archive.extractall(tmp_path / "my data [1]", filter="data")
    from_archive = load("weather", path=archives["weather"])
    from_folder = load("weather", path=tmp_path / "my data [1]")
    assert (from_folder.fingerprint, server.requests) == (from_archive.fingerprint, 0)
    assert not from_archive.caveat
    assert "differ from the published" in from_folder.caveat

    (dev_in,) = tmp_path.glob("my data*/*/*dev_in.csv")
    dev_in.write_text("".join(dev_in.read_text().splitlines(keepends=True)[:-1]))
    assert len(load("weather", path=tmp_path / "my data [1]").splits["valid_in"].rows) == 49
    dev_in.unlink()
    with pytest.raises(UserError, match=r"shifts_canonical_dev_in\.csv"):
        load("weather", path=tmp_path / "my data [1]")


def test_an_unpacked_folder_is_recognised_by_its_files_checksums(archives, tmp_path, monkeypatch):
    zipfile.ZipFile(archives["vpower_r"]).extractall(tmp_path)
    folder, published = tmp_path / "power_consumption_upload", PUBLISHED["vpower_r"]
    members = {}
    for name, member in published.members.items():
        content = (folder / member.ending).read_bytes()
        facts = {"rows": content.count(b"\n") - 1, "sha256": hashlib.sha256(content).hexdigest()}
        members[name] = member._replace(**facts)
    monkeypatch.setitem(PUBLISHED, "vpower_r", published._replace(members=members))
    assert not load("vpower_r", path=folder).caveat
    changed = folder / "real_data/dev_out.csv"
    changed.write_text(changed.read_text().replace("1", "2", 1))
    assert load("vpower_r", path=folder).caveat.endswith("ones: real_data/dev_out.csv.")


def test_a_truncated_archive_is_named(archives, tmp_path):
    (tmp_path / "cut.tar").write_bytes(archives["weather"].read_bytes()[:500_000])
    with pytest.raises(UserError, match=r"cut\.tar"):
        load("weather", path=tmp_path / "cut.tar")


def unpacked(archive, folder):
    shutil.unpack_archive(
        archive, folder, **({"filter": "data"} if archive.suffix == ".tar" else {})
    )
    return folder


@pytest.mark.parametrize(
    ("name", "member", "column"),
    [("weather", member, "forecast_7") for member in PUBLISHED["weather"].members]
    + [("vpower_r", member, "stw") for member in PUBLISHED["vpower_r"].members],
)
def test_an_input_that_one_file_lacks_is_refused(archives, tmp_path, name, member, column):
    folder = unpacked(archives[name], tmp_path / "files")
    (file,) = folder.rglob(PUBLISHED[name].members[member].ending)
    pd.read_csv(file).drop(columns=column).to_csv(file, index=False)
    with pytest.raises(UserError) as error:
        load(name, path=folder)
    assert str(error.value) == f"{file} in {folder} lacks the columns {column!r}."


def test_a_spare_column_in_one_vessel_file_changes_nothing(archives, tmp_path):
    folder = unpacked(archives["vpower_r"], tmp_path / "files")
    (file,) = folder.rglob("real_data/dev_in.csv")
    pd.read_csv(file, dtype=str).assign(spare=1).to_csv(file, index=False)
    assert load("vpower_r", path=folder).fingerprint == load("vpower_r").fingerprint


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: content + b"1,2\n", id="short row"),
        pytest.param(lambda content: content + b"x," * 11 + b"x\n", id="text"),
        pytest.param(lambda content: content.decode().encode("utf-16"), id="utf-16"),
        pytest.param(lambda content: b"stw," + content.replace(b"\n", b"\n1,")[:-2], id="repeat"),
        pytest.param(lambda content: content.splitlines(keepends=True)[0], id="no rows"),
        pytest.param(lambda content: b"", id="empty"),
    ],
)
def test_a_damaged_file_is_named(archives, tmp_path, damage):
    folder = unpacked(archives["vpower_r"], tmp_path / "files")
    (file,) = folder.rglob("real_data/dev_out.csv")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=r"real_data/dev_out\.csv"):
        load("vpower_r", path=folder)


@pytest.mark.parametrize("offset", [100, 5000])
def test_a_damaged_member_of_a_zip_is_named(archives, tmp_path, offset):
    with zipfile.ZipFile(archives["vpower_r"]) as archive:
        start = archive.getinfo("power_consumption_upload/real_data/train.csv").header_offset
    content = bytearray(archives["vpower_r"].read_bytes())
    content[start + offset : start + offset + 20] = bytes(20)
    (tmp_path / "bad.zip").write_bytes(content)
    with pytest.raises(UserError, match=r"real_data/train\.csv in .*bad\.zip"):
        load("vpower_r", path=tmp_path / "bad.zip")
