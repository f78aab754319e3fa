"""Every bit that the emulator skips in a part that a task uses, with the evidence that it changes no value.

A test flips each field of each kind of task, and fails if one is skipped without an entry here.
"""

from enum import StrEnum
from typing import NamedTuple

from anetools.specs.fields import HINT, LINK, UNRULED, Field, Register
from anetools.specs.patterns import matches


class Grounds(StrEnum):
    """The kind of evidence, strongest first."""

    VARIES = "varies"
    UNUSED = "unused"
    NAMED = "named"


VARIES, UNUSED, NAMED = Grounds
MEANINGS = {
    VARIES: "Apple's programs hold different values here, and each gives its known function with the field skipped",
    UNUSED: "The field has a known job, and another field turns that job off",
    NAMED: "Only the public names say so: no program that we have tests it",
}


class Ignored(NamedTuple):
    fields: str  # patterns of paths; `unknown_bits` stands for the bits of a register that no field claims
    basis: Grounds
    evidence: str
    when: str = ""  # for a field that decides values in other tasks


_SIDE_STREAMS = "kernel_dma_src.{bias,post_scale,palette}"

# fmt: off
ALWAYS_SKIPPED = (
    Ignored("header.{size,cycles}.exe_cycles", VARIES, "An estimate of the task's time."),
    Ignored("header.{log_events,debug_log_events}.mask", VARIES,
            "Events to report. They follow a task's place in the program, not its work."),
    Ignored("header.flags.{disallow_abort,spl,tsr,spc,dpc,tse} header.control.tsr", VARIES,
            "Scheduling flags, which differ between tasks that do the same work."),
    Ignored("header.flags.{src_loc,dst_loc} common.cfg.source_routing", VARIES,
            "They repeat which ports are in DRAM, which the emulator takes from the L2 types."),
    Ignored("header.{flags,control}.tde header.dependency.dtid", VARIES,
            "They make a task wait for the one that writes its coefficients. The emulator runs one task at a time."),
    Ignored("header.live_outs.mask", VARIES, "It lists the parts of L2 that later tasks read."),
    Ignored("common.tile_cfg.tile_height common.cfg.{sh_pref,sh_min,sh_max,acc_double_buf_en}", VARIES,
            "They cut the work into tiles. A wrong value can hang or corrupt a device, which is a matter for `check`."),
    Ignored("common.patch_cfg.patch_height", VARIES,
            "The rows of a PE patch. Published sums fit without it; patches of 2 rows are unmeasured."),
    Ignored("common.cfg.unknown_23", VARIES, "Set in layer norm, hardswish and ResNet-50, for an unknown purpose."),
    Ignored("common.task_info.nid common.dpe.category", VARIES, "A tag and a power class."),
    Ignored("l2.*_cfg.{dependent,src2_dependent,alias_*} tile_dma_src.src1_dma_cfg.dependency_mode", VARIES,
            "They make an engine or a DMA wait for earlier tasks. The emulator runs one task at a time."),
    Ignored("l2.*_cfg.{dma_fmt,dma_interleave}", VARIES,
            "They repeat the DMA's format word. An interleave above 1 without a DMA is refused."),
    Ignored("l2.result_cfg.l2_buffer_mode tile_dma_dst.dma_cfg.l2_buffer_mode", VARIES,
            "Whether a result passes through a ring or a staging area on its way to DRAM."),
    Ignored("ne.mac_cfg.padding_flag", VARIES, "Set exactly with replicate padding, which `padding_mode` selects."),
    Ignored("ne.mac_cfg.small_source_mode", VARIES, "It repeats `common.cfg.small_source_mode`."),
    Ignored("ne.kernel_cfg.detect_zeros", VARIES, "It skips products with 0, which add nothing to a sum."),
    Ignored("*_dma_*.*.{cache_hint,cache_hint_reuse,cache_hint_no_reuse,no_reuse_hint,dataset_id,user_tag}", VARIES,
            "Policies and tags for the system cache."),
    Ignored("tile_dma_dst.dma_cfg.unknown_{18,19,22,24,26,30}", VARIES,
            "Set in some tasks that write scratch. From H15 on they are unseen, and taken to be as on H14."),
    Ignored("tile_dma_dst.fmt.zero_pad_*", VARIES,
            "They concern only the rest of a partly written 64-byte line, which the emulator holds to be undefined."),
    Ignored("tile_dma_dst.spare.value", VARIES, "H14's compiler writes 0xdead there."),
    Ignored("tile_dma_src.compressed_info.packing_format", VARIES, "It is 0 or 1, with compression off."),
    Ignored("kernel_dma_src.master_cfg.{enable,sparse_fmt,last_task}", VARIES,
            "They repeat the cores' enables, the format of the weights and the end of the program."),
    Ignored("cache_dma.control.{enable,early_term} cache_dma.prefetch_0.{bandwidth_limit,telemetry_age_out} "
            "cache_dma.prefetch_1.{sieve_1,user_tag} cache_dma.early_term_args_34.arg_4 "
            "cache_dma.backoff.{enable,min,max,scale}", VARIES,
            "The prefetcher fills the system cache, and moves no operand."),
    Ignored(f"{_SIDE_STREAMS}_{{base,base_lo,base_hi,size}}.* kernel_dma_src.nonlinear_lut_{{base,size}}.*", UNUSED,
            "They locate streams that are off: a task that enables one is refused. "
            "On H14 `nonlinear_lut_base` repeats the table's base."),
    Ignored("header.id.nid header.flags.{kpc,next_priority,tq_dis} common.task_info.{task_id,task_q} "
            "header.{exceptions,debug_exceptions}.mask", NAMED,
            "Tags, queueing and exception masks, 0 in every program."),
    Ignored("*_dma_*.*.{cr_h,prefetch_participate_en,bypass_eow,dependency_interval} *_dma_*.*dataset.value "
            "tile_dma_src.src2_dma_cfg.dependency_mode", NAMED, "Caching and ordering of a DMA, 0 in every program."),
    Ignored("kernel_dma_src.master_cfg.group_kernel_reuse", NAMED, "It repeats `ne.kernel_cfg.group_kernel_reuse`."),
    Ignored("cache_dma.*.*", NAMED, "The prefetcher's other settings."),
    Ignored("header.{cycles,log_events,exceptions,debug_log_events,debug_exceptions}.unknown_bits "
            "common.{task_info,dpe}.unknown_bits", NAMED,
            "The rest of words that hold only events, tags or estimates. Any other bit without a name is refused."),
)

SOMETIMES_SKIPPED = (
    Ignored("common.patch_cfg.patch_width", VARIES, "It orders a sum, and otherwise only cuts the work into strips.",
            when="outside a reduction that adds"),
    Ignored("common.cfg.small_source_mode", VARIES, "It sets the slots of sparse weights, and otherwise only tiling.",
            when="without sparse weights"),
    Ignored("common.cfg.fill_lower_ne common.ne_cfg.{fat_tile_en,wu_stack_log2}", VARIES,
            "They spread the work over the cores. With weights, only the known values run.", when="without weights"),
    Ignored("ne.kernel_cfg.aligned_kernel", VARIES, "It is refused on H13 wherever alignment would move a block.",
            when="on H13, or without coefficients"),
    Ignored("l2.l2_cfg.padding_mode", VARIES, "Apple sets it for a maximum, although nothing lies outside the input.",
            when="without a window"),
    Ignored("header.bases.{rbase0,rbe0,rbase1,rbe1,wbase,wbe} header.kernel_bases.{kbase0,kbe0}", UNUSED,
            "Apple's programs name BARs that they do not touch.", when="for a DMA that is off"),
    Ignored("common.channel_cfg.src2_in_fmt common.pe_source_cfg.src2_* l2.l2_cfg.src2_relu l2.src_cfg.src2_type",
            UNUSED, "The task type says whether there is a source 2.", when="with one source"),
    Ignored("common.pe_source_cfg.*_broadcast_*", UNUSED, "There is nothing to repeat.",
            when="along an axis of extent 1"),
    Ignored("common.*.{active_ne,ocg_size,unicast_en,unicast_cin,elem_mult_mode}", UNUSED,
            "They deal channels to the NE's cores, and hold leftovers in Apple's PE tasks.",
            when="in a PE task; `unicast_cin` without unicast; `ocg_size` without coefficients"),
    Ignored("ne.kernel_cfg.{palettized_en,palettized_bits,sparse_fmt,group_kernel_reuse}", UNUSED,
            "They describe stored weights.", when="without weights; the width without a palette; reuse with one group"),
    Ignored("ne.kernel_cfg.{keep_kernel,use_prev_kernel}", UNUSED,
            "Coefficients that a task loads take the place of any that were kept.",
            when="unless a task needs coefficients and loads none"),
    Ignored("ne.post_scale.scale", UNUSED, "Each channel's own scale takes its place. Other values are refused.",
            when="at 0 or 1, under `post_scale_mode`"),
    Ignored("kernel_dma_src.{coeff_dma_cfg_*.en,base_lo.addr,base_hi.addr,*_stride.stride,nonlinear_lut_*}", UNUSED,
            "The NE's registers say which coefficients it reads.", when="for a stream that the layout lacks"),
    Ignored("tile_dma_src.src2_fmt.{fmt_mode,interleave}", UNUSED,
            "Source 1's word serves both, and Apple leaves these 0. A value that contradicts it is refused.",
            when="on H13"),
    Ignored("tile_dma_src.src2_dma_cfg.en", NAMED, "Apple leaves it clear whether or not source 2 is read by DMA.",
            when="on H13 and H14"),
    Ignored("pe.final_scale.final_scale", NAMED, "It scales a reduction. No source sets it in a pool.",
            when="in a pool"),
)
# fmt: on


def why_skipped(register: Register, field: Field) -> Ignored | None:
    """None for a field that always counts. The first entry that matches holds."""
    if field.role in (UNRULED, LINK):
        return None
    entries = ALWAYS_SKIPPED if field.role is HINT else SOMETIMES_SKIPPED
    return next((each for each in entries if matches(each.fields, f"{register.path}.{field.name}")), None)
