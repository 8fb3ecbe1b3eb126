"""Finding plugins and choosing devices, with a mock plugin that passes for real hardware."""

import os
import shutil
import subprocess

import pytest
from command import BIN, DIGITS, PLUGINS, SEVEN, answer, refusal, settings, tensoryard

MOCKS = BIN.parent / "tests" / "mocks"


class Machine:
    """The CPU plugin, and whichever mocks a test adds."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "machine.conf"
        shutil.copy(MOCKS / "libmock-driver.so", folder)
        self.config.write_text("[core]\nplugin_path = .\n")
        for manifest in PLUGINS.glob("*.ini"):
            self.set(f"[plugin.{manifest.stem}]\nenabled = {manifest.stem == 'cpu'}")

    def set(self, text):
        self.config.write_text(self.config.read_text() + text + "\n")

    def add(self, name, *devices, library="libmock.so", manifest=""):
        shutil.copy(MOCKS / library, self.folder / f"{name}.so")
        (self.folder / f"{name}.ini").write_text(
            f"[plugin]\nname = {name}\nlibrary = {name}.so\ncolour = ignored\n{manifest}"
        )
        for index, keys in enumerate(devices):
            self.set(f"[device.{name}:{index}]\n{keys}")
        return self.folder / f"{name}.so"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    result = Machine(tmp_path)
    monkeypatch.setenv("TENSORYARD_CONFIG", str(result.config))
    return result


def devices(*arguments, **options):
    return {entry["name"]: entry for entry in answer("devices", *arguments, **options)["devices"]}


def chosen(*arguments):
    return [name for name, entry in devices(*arguments).items() if entry["selected"]]


def plugins(*arguments):
    return {entry["name"]: entry for entry in answer("doctor", *arguments)["plugins"]}


def test_a_moved_install_works_and_loses_only_a_removed_plugin(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORYARD_CONFIG")
    for component in ("library", "tools", "cpu", "sim"):
        install = ["cmake", "--install", BIN.parent, "--component", component]
        subprocess.run([*install, "--prefix", tmp_path / "first"], check=True, capture_output=True)
    moved = (tmp_path / "first").rename(tmp_path / "second place")
    program = moved / "bin" / "tensoryard"
    simulated = settings("device.sim:a.memory=1g")
    assert list(devices(*simulated, program=program)) == ["cpu:0", "sim:a"]
    doctor = tensoryard("doctor", *simulated, program=program)
    assert str(moved) in doctor.stdout and not doctor.stderr

    for path in moved.glob("**/plugins/*sim.*"):
        path.unlink()
    assert list(devices(*simulated, program=program)) == ["cpu:0"]
    assert "at index 7" in tensoryard("run", DIGITS, "--input", SEVEN, program=program).stdout


def test_the_library_links_only_the_c_library_and_inih():
    listing = subprocess.check_output(["readelf", "-d", PLUGINS.parents[1] / "libtensoryard.so"])
    needed = {
        line.split("[")[1].split(".so")[0]
        for line in listing.decode().splitlines()
        if "(NEEDED)" in line and "[ld-" not in line
    }
    assert "libinih" in needed
    assert needed <= {"libc", "libm", "libdl", "libpthread", "libinih", "libasan", "libubsan"}


@pytest.mark.parametrize("probe", ["isolated", "inline"])
def test_broken_plugins_are_skipped_with_their_reasons(machine, probe):
    machine.add("good", "")
    machine.add("shorter", "", library="libmock-shorter.so")
    machine.add("longer", "", library="libmock-longer.so")
    machine.add("newer", "", library="libmock-newer.so")
    machine.add("partial", "", library="libmock-partial.so")
    machine.add("unsized", "", library="libmock-unsized.so")
    machine.add("entryless", "", library="libmock-driver.so")
    machine.add("gone", "").unlink()
    os.truncate(machine.add("cut", ""), 5000)
    (machine.folder / "garbled.ini").write_text("[plugin\n")
    machine.set(f"[core]\nprobe = {probe}")

    assert list(devices()) == ["cpu:0", "good:0", "longer:0", "shorter:0"]
    found = plugins()
    assert found["good"]["loaded"] and found["good"]["version"] == "1.2.3"
    for name, reason in {
        "newer": "ABI version 99",
        "partial": "required function open",
        "unsized": "ty_plugin_api has no struct_size",
        "entryless": "no ty_plugin_entry",
        "gone": "No such file",
        "cut": "truncated",
        "garbled.ini": "garbled.ini:1",
    }.items():
        assert not found[name]["loaded"] and reason in found[name]["reason"]


def test_doctor_goes_on_after_a_driver_that_is_out_of_memory(machine):
    machine.add("acme", "")
    machine.set("[plugin.acme]\nfault = full")
    found = plugins()
    assert found["cpu"]["loaded"] and "out of memory" in found["acme"]["reason"]


def test_a_section_for_a_uuid_takes_only_the_keys_of_every_device(machine):
    machine.add("acme", "serial = 171")
    assert devices(*settings("device.uuid:ab.memory=1GiB"))["acme:0"]["memory"] == 1 << 30
    assert 'nearest is "memory"' in refusal("devices", *settings("device.uuid:ab.memroy=1GiB"))


def test_config_prints_a_value_with_quotes_so_that_it_reads_back(machine):
    machine.add("acme", "")
    value = '/a ; "b" #c'
    machine.set(tensoryard("config", *settings(f"device.acme:0.file={value}")).stdout)
    assert [x["value"] for x in answer("config")["settings"] if x["key"] == "file"] == [value]


def test_doctor_names_a_driver_that_is_missing_32_bit_or_old(machine):
    machine.add("acme", "")
    driver = machine.folder / "libmock-driver.so"
    whole = driver.read_bytes()
    driver.unlink()
    assert "libmock-driver.so: cannot open" in plugins()["acme"]["reason"]
    driver.write_bytes(whole[:4] + b"\x01" + whole[5:])
    assert "libmock-driver.so: wrong ELF class" in plugins()["acme"]["reason"]
    shutil.copy(MOCKS / "libmock-old-driver.so", driver)
    assert "mock_driver_name" in plugins()["acme"]["reason"]
    assert chosen() == ["cpu:0"]


@pytest.mark.parametrize(
    ("name", "library", "prefix"),
    [("cuda", "libcuda.so.1", "cu"), ("vulkan", "libvulkan.so.1", "vk")],
)
def test_doctor_names_the_symbol_that_a_gpu_driver_lacks(
    machine, monkeypatch, name, library, prefix
):
    if not (PLUGINS / f"{name}.ini").exists():
        pytest.skip(f"the {name} plugin is not built")
    shutil.copy(MOCKS / "libmock-old-driver.so", machine.folder / library)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(machine.folder))
    found = plugins(*settings(f"plugin.{name}.enabled=yes"))
    reason = found[name]["reason"]
    assert library in reason and any(word.startswith(prefix) for word in reason.split())
    assert found["cpu"]["loaded"]


def test_drivers_that_crash_exit_or_hang_cost_only_their_plugins(machine):
    machine.add("good", "")
    for fault in ("crash", "exit", "hang"):
        machine.add(fault, "")
        machine.set(f"[plugin.{fault}]\nfault = {fault}")
    machine.set("[core]\nprobe_timeout = 2500 ms")
    found = plugins()
    assert found["cpu"]["loaded"] and found["good"]["loaded"]
    assert "crashed" in found["crash"]["reason"] and "crashed" in found["exit"]["reason"]
    assert "no answer within 2.5 s" in found["hang"]["reason"]


def test_a_plugin_that_the_list_cannot_select_is_not_loaded(machine):
    machine.add("good", "")
    machine.add("deadly", "", manifest="probe = inline")
    machine.set("[plugin.deadly]\nfault = exit")
    assert list(devices("--devices", "good")) == ["cpu:0", "good:0"]


def test_one_gpu_under_two_plugins_counts_once(machine):
    machine.add("alpha", "serial = 1", "serial = 2", manifest="priority = -1")
    machine.add("omega", "serial = 1")
    assert chosen() == ["omega:0", "alpha:1"]
    assert devices()["alpha:0"]["same_as"] == "omega:0"
    assert chosen("--devices", "alpha,omega") == ["alpha:0", "alpha:1"]
    assert chosen("--devices", "alpha:0,omega:0") == ["omega:0", "alpha:0"]
    assert chosen("--devices", "uuid:02") == ["alpha:1"]
    assert "ambiguous" in refusal("devices", "--devices", "uuid:0")
    for name in ("omega:0", "alpha:0", "omega", "uuid:GPU-01-00"):
        assert list(devices(*settings(f"core.exclude={name}"))) == ["cpu:0", "alpha:1"]
    assert chosen("--devices", "alpha", *settings("core.exclude=omega:0")) == ["alpha:1"]
    assert "core.exclude" in refusal("devices", "--devices", "alpha:0", "--set=core.exclude=omega")


def test_four_identical_cards_are_four_devices(machine):
    machine.add("acme", "serial = 1", "serial = 2", "", "")
    assert chosen() == ["acme:0", "acme:1", "acme:2", "acme:3"]


def test_a_discrete_gpu_comes_before_a_larger_integrated_one(machine):
    machine.add("acme", "kind = integrated\ntotal = 32 GiB", "total = 12 GiB")
    planned = answer("plan", DIGITS, "--input", SEVEN)["devices"]
    assert [entry["name"] for entry in planned if entry["name"] != "cpu:0"] == ["acme:1", "acme:0"]


def test_a_software_device_is_used_only_by_name(machine):
    machine.add("acme", "kind = software")
    assert chosen() == ["cpu:0"]
    assert chosen("--devices", "acme:0") == ["acme:0"]


def test_a_named_device_that_is_absent_is_an_error(machine):
    machine.add("acme", "")
    assert "no device acme:1" in refusal("run", DIGITS, "--input", SEVEN, "--devices", "acme:1,cpu")
    assert "no plugin named warp" in refusal("plan", DIGITS, "--devices", "warp")
    machine.set("[plugin.acme]\nfault = absent")
    assert "install mock-driver" in refusal("bench", DIGITS, "--devices", "acme")
    assert "no device acme" in answer("doctor", "--devices", "acme", status=2)["problem"]
    assert 'nearest is "fault"' in refusal("devices", *settings("plugin.acme.falt=none"))


def test_threads_follow_the_affinity_mask(machine):
    machine.add("acme", "")
    one = {min(os.sched_getaffinity(0))}
    pinned = devices(preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert pinned["acme:0"]["product"] == "Mock, 1 threads"
    assert devices("--threads", "5")["acme:0"]["product"] == "Mock, 5 threads"


def test_limits_are_lowered_and_never_raised(machine):
    machine.add(
        "acme",
        "memory = 25%\nmax_allocation = 9 GiB\nmax_binding = 1 MB\npreferred_chunk = 1t",
        "free = 20 GiB",
    )
    found = devices(*settings("device.acme.streams=3"))
    assert found["acme:0"]["memory"] == found["acme:0"]["max_allocation"] == 4 << 30
    assert found["acme:0"]["max_binding"] == 10**6
    assert found["acme:0"]["preferred_chunk"] == 1 << 40
    assert found["acme:1"]["available"] == 16 << 30
    assert found["acme:1"]["max_binding"] is None
    assert found["acme:0"]["streams"] == found["acme:1"]["streams"] == 3
    warnings = tensoryard("devices").stderr
    assert "cannot be raised to 9.0 GiB" in warnings and "reports 20.0 GiB free" in warnings


def test_a_configured_manifest_wins_and_the_working_folder_is_ignored(machine, monkeypatch):
    machine.add("cpu", "kind = cpu\nfile = x")
    assert devices()["cpu:0"]["product"].endswith(f"threads{machine.folder}/x")
    monkeypatch.delenv("TENSORYARD_CONFIG")
    found = devices("--devices", "cpu", *settings("core.plugin_path=:,"), cwd=machine.folder)
    assert "Mock" not in found["cpu:0"]["product"]


@pytest.mark.parametrize(
    ("section", "meant"),
    [
        ("device.acme0", "acme:0"),
        ("device.acme.0", "acme:0"),
        ("device.amce:1", "acme:1"),
        ("device.cuda0", "cuda:0"),
        ("plugin.acne", "acme"),
        ("device.acme:0", None),
        ("device.npu:7", None),
        ("plugin.elsewhere", None),
    ],
)
def test_only_a_near_miss_gets_a_warning(machine, section, meant):
    machine.add("acme", "")
    machine.set(f"[{section}]")
    warnings = tensoryard("devices").stderr
    assert f'did you mean "{meant}"' in warnings if meant else not warnings
