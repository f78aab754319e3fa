"""`ane regs`, and the manual that is made from the same tables."""

import json
import runpy

import pytest

from anetools.specs.community_names import COMMUNITY_NAMES
from anetools.specs.generations import by_name
from anetools.tools.register_lookup import find_registers
from support.common import ROOT


def report(ane, *arguments):
    return json.loads(ane(*arguments, "--json").stdout)


def paths(ane, *arguments):
    return [register["path"] for register in report(ane, "regs", *arguments)["registers"]]


@pytest.mark.parametrize(
    "query", ["mac_cfg", "NE.MAC_CFG", "0xc804", "tasks[0].ne.mac_cfg.op_mode", "nonlinear_mode", "MACCfg", "0x244"]
)
def test_regs_decodes_a_value(ane, query):
    (register,) = report(ane, "regs", query, "0x8012000c")["registers"]
    values = {field["name"]: field["value"] for field in register["fields"]}
    assert (values["op_mode"], values["kernel_mode"], values["nonlinear_mode"]) == (
        "bypass",
        "unity",
        "lut",
    )
    assert (register["address"], register["unknown_bits"]) == (0xC804, 1 << 31)


def test_regs_on_other_generations_and_with_wrong_names(ane):
    assert "ne.mac_cfg at 0x4904 on h16" in ane("regs", "0x4904", "-g", "h16").stdout
    assert "did you mean 'mac_cfg'" in ane("regs", "mac_cgf", status=2).stderr
    assert "nearest is 0xc810" in ane("regs", "0xc900", status=2).stderr
    ane("regs", "mac_cfg", "0x100000000", status=2)


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("0x2c", "common.patch_cfg"),  # an address goes first
        ("+0x2c", "kernel_dma_src.master_cfg"),
        ("+0x20", "header.bases"),
        ("0x128", "common.in_dim"),
        ("0x178", "tile_dma_src.src1_row_stride"),
        ("0x1e0", "l2.l2_cfg"),
        ("0x22c", "pe.pe_cfg"),
        ("0x270", "tile_dma_dst.fmt"),
        ("SrcRowStride", "tile_dma_src.src1_row_stride"),
        ("SourceRowStride", "l2.src1_row_stride"),
        ("DstDMAConfig", "tile_dma_dst.dma_cfg"),
        ("Common.ChCfg.InFmt", "common.channel_cfg"),
        ("NE.MACCfg.OpMode", "ne.mac_cfg"),
        ("OCGSize", "common.conv_cfg"),
    ],
)
def test_offsets_and_other_peoples_names(ane, query, path):
    assert paths(ane, query) == [path]


def test_a_community_name_follows_its_register_to_later_generations(ane):
    assert all(find_registers(by_name("h14"), name) for name in COMMUNITY_NAMES)
    assert paths(ane, "SrcBaseAddr", "-g", "h14") == ["tile_dma_src.src1_base_lo"]
    assert paths(ane, "Hin", "-g", "h16") == ["common.in_height"]


def test_offsets_that_name_no_register(ane):
    assert "starts the record of ne" in ane("regs", "0x23c", status=2).stderr
    assert "multiple of 4 up to 0x270" in ane("regs", "0x245", status=2).stderr
    assert "a register of h16" in ane("regs", "0x244", "-g", "h16", status=2).stderr


def test_a_register_is_explained(ane):
    text = ane("regs", "0x34").stdout
    assert "The log2 of the cores that share the output channels" in text
    assert "ignored always: unknown_23. Set in layer norm" in text
    assert "0x34 is kernel_dma_src.coeff_dma_cfg_0: see `ane regs +0x34`" in text


def test_the_register_manual_is_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["register_pages"]().items():
        assert (ROOT / "docs/registers" / name).read_text() == text, "run `make docs`"


def test_a_chip_stands_for_its_generation(ane):
    assert ane("regs", "mac_cfg", "-g", "M4").stdout == ane("regs", "mac_cfg", "-g", "h16").stdout


def test_a_name_of_format_1_is_no_register(ane):
    assert "dual_source" in ane("regs", "dual_source", status=2).output
