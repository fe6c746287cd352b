//! How PTX spells each instruction.

use super::{
    Alu, Atomic, Class, Comparison, CopyShape, Fence, Instruction, Memory, MmaKind, Opcode,
    Operand, Ordering, Reg, Reuse, Rounding, Special, Symbol, Ty, Update,
};
use std::fmt::{self, Display, Formatter, Write};

/// As `Display`, for what a module has thousands of. Straight into a `String`, it takes half the time.
pub(crate) trait Spell {
    fn spell(&self, f: &mut impl Write) -> fmt::Result;
}

macro_rules! display_as_spelt {
    ($($name:ty),*) => {$(
        impl Display for $name {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                self.spell(f)
            }
        }
    )*};
}

display_as_spelt!(Instruction, Reg, Operand);

impl Spell for Instruction {
    fn spell(&self, f: &mut impl Write) -> fmt::Result {
        if let Some((predicate, holds)) = self.guard {
            write!(f, "@{}{predicate} ", if holds { "" } else { "!" })?;
        }
        let (d, s) = (&self.results[..], &self.operands[..]);
        let (transpose, group) =
            (|transposed| flag(transposed, ".trans"), |paired| 1 + u8::from(paired));
        match self.opcode {
            Opcode::Alu(op, ty) => {
                [mnemonic(op, ty), ".", ty.spelling(), " "]
                    .iter()
                    .try_for_each(|it| f.write_str(it))?;
                d[0].spell(f)?;
                f.write_str(", ")?;
                List(s).spell(f)
            }
            Opcode::Setp(comparison, ty) => {
                write!(f, "setp.{comparison}.{ty} {}, {}", d[0], List(s))
            }
            Opcode::Cvt { rounding, to, from } => {
                write!(f, "cvt{rounding}.{to}.{from} {}, {}", d[0], List(s))
            }
            Opcode::Pack(ty) => write!(f, "mov.{ty} {}, {{{}}}", d[0], List(s)),
            Opcode::Unpack(ty) => write!(f, "mov.{ty} {{{}}}, {}", List(d), s[0]),
            Opcode::Half { high: false } => write!(f, "mov.b32 {{{}, _}}, {}", d[0], s[0]),
            Opcode::Half { high: true } => write!(f, "mov.b32 {{_, {}}}, {}", d[0], s[0]),
            Opcode::Undefined => write!(f, "{} is undefined", d[0]),
            Opcode::CvtaToGlobal => write!(f, "cvta.to.global.u64 {}, {}", d[0], s[0]),
            Opcode::Cvta(memory) => write!(f, "cvta.{memory}.u64 {}, {}", d[0], s[0]),
            Opcode::Mapa => write!(f, "mapa.shared::cluster.u32 {}, {}", d[0], List(s)),
            Opcode::Broadcast => write!(f, "shfl.sync.idx.b32 {}, {}, 0, 31, -1", d[0], s[0]),
            Opcode::Butterfly => write!(f, "shfl.sync.bfly.b32 {}, {}, 31, -1", d[0], List(s)),
            Opcode::Elect => write!(f, "elect.sync _|{}, -1", d[0]),

            Opcode::Ld { memory, ty, offset } => {
                let (dot, at) = (flag(memory != Memory::Generic, "."), At(s[0], offset));
                write!(f, "ld{dot}{memory}{}.{ty} {}, {at}", width(d.len()), Vector(d))
            }
            Opcode::St { memory, ty, offset } => {
                let (at, data) = (At(s[0], offset), &s[1..]);
                let dot = flag(memory != Memory::Generic, ".");
                write!(f, "st{dot}{memory}{}.{ty} {at}, {}", width(data.len()), Vector(data))
            }
            Opcode::LdMatrix { transposed, offset } => {
                let (count, trans) = (d.len(), transpose(transposed));
                write!(f, "ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 ")?;
                write!(f, "{{{}}}, {}", List(d), At(s[0], offset))
            }
            Opcode::StMatrix { transposed, offset } => {
                let (count, trans) = (s.len() - 1, transpose(transposed));
                write!(f, "stmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 ")?;
                write!(f, "{}, {{{}}}", At(s[0], offset), List(&s[1..]))
            }

            Opcode::LdAcquire { offset } => {
                write!(f, "ld.acquire.gpu.global.b32 {}, {}", d[0], At(s[0], offset))
            }
            Opcode::Atomic(Atomic { memory, ordering, update, ty, offset }) => {
                let (name, exact) = (
                    if d.is_empty() { "red" } else { "atom" },
                    flag(matches!(ty, Ty::F16 | Ty::BF16), ".noftz"),
                );
                write!(f, "{name}.{ordering}.{memory}.{update}{exact}.{ty} ")?;
                d.iter().try_for_each(|old| write!(f, "{old}, "))?;
                write!(f, "{}, {}", At(s[0], offset), List(&s[1..]))
            }
            Opcode::CpAsync { bytes, offsets: [to, from] } => {
                let cache = if bytes == 16 { "cg" } else { "ca" };
                write!(
                    f,
                    "cp.async.{cache}.shared.global {}, {}, {bytes}",
                    At(s[0], to),
                    At(s[1], from)
                )?;
                s[2..].iter().try_for_each(|read| write!(f, ", {read}"))
            }
            Opcode::CpAsyncWaitAll => write!(f, "cp.async.wait_all"),
            Opcode::CpAsyncArrive { counts } => write!(
                f,
                "cp.async.mbarrier.arrive{}.shared.b64 [{}]",
                flag(counts, ".noinc"),
                s[0]
            ),

            Opcode::TensorLoad { multicast, paired, own } => {
                let (rank, place, rest) = tensor_operands(s);
                let (pair, space) =
                    (flag(paired, ".cta_group::2"), if own { "cta" } else { "cluster" });
                write!(f, "cp.async.bulk.tensor.{rank}d{pair}.shared::{space}.global")?;
                write!(
                    f,
                    ".mbarrier::complete_tx::bytes{} ",
                    flag(multicast, ".multicast::cluster")
                )?;
                write!(f, "[{}], {place}, [{}]", rest[0], rest[1])?;
                rest[2..].iter().try_for_each(|mask| write!(f, ", {mask}"))
            }
            Opcode::TensorStore(update) => {
                let (rank, place, rest) = tensor_operands(s);
                match update {
                    None => {
                        write!(f, "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group ")?
                    }
                    Some(update) => write!(
                        f,
                        "cp.reduce.async.bulk.tensor.{rank}d.global.shared::cta.{update}.bulk_group "
                    )?,
                }
                write!(f, "{place}, [{}]", rest[0])
            }
            Opcode::TensorGather => {
                let (_, place, rest) = tensor_operands(s);
                write!(
                    f,
                    "cp.async.bulk.tensor.2d.tile::gather4.shared::cta.global.mbarrier::complete_tx::bytes [{}], {place}, [{}]",
                    rest[0], rest[1]
                )
            }
            Opcode::TensorPrefetch => {
                let (rank, place, _) = tensor_operands(s);
                write!(f, "cp.async.bulk.prefetch.tensor.{rank}d.L2.global {place}")
            }
            Opcode::PrefetchTensorMap => write!(f, "prefetch.tensormap [{}]", s[0]),
            Opcode::BulkCommit => f.write_str("cp.async.bulk.commit_group"),
            Opcode::BulkWait { reads_only } => {
                write!(
                    f,
                    "cp.async.bulk.wait_group{} {}",
                    if reads_only { ".read" } else { "" },
                    s[0]
                )
            }

            Opcode::MbarrierInit => write!(f, "mbarrier.init.shared.b64 [{}], {}", s[0], s[1]),
            Opcode::MbarrierInvalidate => write!(f, "mbarrier.inval.shared.b64 [{}]", s[0]),
            Opcode::MbarrierArrive { remote: false } => {
                write!(f, "mbarrier.arrive.shared.b64 _, [{}]", s[0])?;
                s[1..].iter().try_for_each(|count| write!(f, ", {count}"))
            }
            Opcode::MbarrierArrive { remote: true } => {
                write!(f, "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [{}]", s[0])?;
                s[1..].iter().try_for_each(|count| write!(f, ", {count}"))
            }
            Opcode::MbarrierArriveRelaxed => {
                write!(f, "mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [{}]", s[0])?;
                s[1..].iter().try_for_each(|count| write!(f, ", {count}"))
            }
            Opcode::MbarrierArriveExpectTx => {
                write!(f, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {}", s[0], s[1])
            }
            Opcode::MbarrierCompleteTx { remote: true } => {
                write!(
                    f,
                    "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [{}], {}",
                    s[0], s[1]
                )
            }
            Opcode::MbarrierCompleteTx { remote: false } => {
                write!(f, "mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [{}], {}", s[0], s[1])
            }
            Opcode::MbarrierTestWait => {
                write!(f, "mbarrier.test_wait.parity.shared.b64 {}, [{}], {}", d[0], s[0], s[1])
            }
            Opcode::MbarrierTryWait { across_blocks: true } => {
                write!(f, "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ")?;
                write!(f, "{}, [{}], {}", d[0], s[0], s[1])
            }
            Opcode::MbarrierTryWait { across_blocks: false } => {
                write!(f, "mbarrier.try_wait.parity.shared::cta.b64 {}, [{}], {}", d[0], s[0], s[1])
            }
            Opcode::BarSync => write!(f, "bar.sync {}", List(s)),
            Opcode::BarAny => write!(f, "bar.red.or.pred {}, {}", d[0], List(s)),
            Opcode::VoteAny => write!(f, "vote.sync.any.pred {}, {}, -1", d[0], s[0]),
            Opcode::ClusterArrive => f.write_str("barrier.cluster.arrive.aligned"),
            Opcode::ClusterWait => f.write_str("barrier.cluster.wait.aligned"),
            Opcode::WarpSync => f.write_str("bar.warp.sync -1"),
            Opcode::Fence(Fence::SharedProxy) => f.write_str("fence.proxy.async.shared::cta"),
            Opcode::Fence(Fence::AnyProxy) => f.write_str("fence.proxy.async"),
            Opcode::Fence(Fence::Release) => f.write_str("fence.acq_rel.cta"),
            Opcode::Fence(Fence::ReleaseCluster) => f.write_str("fence.acq_rel.cluster"),
            Opcode::Fence(Fence::ReleaseShared) => {
                f.write_str("fence.release.sync_restrict::shared::cta.cluster")
            }
            Opcode::Fence(Fence::BarrierInit) => f.write_str("fence.mbarrier_init.release.cluster"),
            Opcode::Fence(Fence::BeforeThreadSync) => {
                f.write_str("tcgen05.fence::before_thread_sync")
            }
            Opcode::Fence(Fence::AfterThreadSync) => {
                f.write_str("tcgen05.fence::after_thread_sync")
            }

            Opcode::WgmmaFence => f.write_str("wgmma.fence.sync.aligned"),
            Opcode::Wgmma(mma) => {
                let (n, [left, right], (a, b)) = (mma.columns, mma.inputs, s.split_at(s.len() - 1));
                let (depth, sum) = (product_depth(left), mma.sum);
                write!(f, "wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{sum}.{left}.{right} {{")?;
                List(d).spell(f)?;
                write!(f, "}}, {}, {}, 1{}", Vector(a), b[0], flag(sum != Ty::S32, ", 1, 1"))?;
                let mut transposes =
                    mma.a_is_m_major.into_iter().chain([mma.b_is_n_major]).filter(|_| depth == 16);
                transposes.try_for_each(|transposed| write!(f, ", {}", u8::from(transposed)))
            }
            Opcode::WgmmaCommit => f.write_str("wgmma.commit_group.sync.aligned"),
            Opcode::MonitorEvent => f.write_str("pmevent 0"),
            Opcode::WgmmaWait => write!(f, "wgmma.wait_group.sync.aligned {}", s[0]),
            Opcode::MmaSync(sum, [left, right]) => {
                let (depth, (a, b)) = (product_depth(left), s.split_at(4));
                write!(f, "mma.sync.aligned.m16n8k{depth}.row.col.{sum}.{left}.{right}.{sum} ")?;
                write!(f, "{{{0}}}, {{{1}}}, {{{2}}}, {{{0}}}", List(d), List(a), List(b))
            }

            Opcode::TensorAllocate { paired } => {
                write!(
                    f,
                    "tcgen05.alloc.cta_group::{}.sync.aligned.shared::cta.b32 [{}], {}",
                    group(paired),
                    s[0],
                    s[1]
                )
            }
            Opcode::TensorRelinquish { paired } => write!(
                f,
                "tcgen05.relinquish_alloc_permit.cta_group::{}.sync.aligned",
                group(paired)
            ),
            Opcode::TensorFree { paired } => write!(
                f,
                "tcgen05.dealloc.cta_group::{}.sync.aligned.b32 {}",
                group(paired),
                List(s)
            ),
            Opcode::TensorLd { in_halves: true } => write!(
                f,
                "tcgen05.ld.sync.aligned.16x32bx2.x{0}.b32 {{{1}}}, [{2}], {0}",
                d.len(),
                List(d),
                s[0]
            ),
            Opcode::TensorLd { in_halves: false } => write!(
                f,
                "tcgen05.ld.sync.aligned.32x32b.x{}.b32 {{{}}}, [{}]",
                d.len(),
                List(d),
                s[0]
            ),
            Opcode::TensorSt { in_halves: true } => write!(
                f,
                "tcgen05.st.sync.aligned.16x32bx2.x{0}.b32 [{1}], {0}, {{{2}}}",
                s.len() - 1,
                s[0],
                List(&s[1..])
            ),
            Opcode::TensorSt { in_halves: false } => write!(
                f,
                "tcgen05.st.sync.aligned.32x32b.x{}.b32 [{}], {{{}}}",
                s.len() - 1,
                s[0],
                List(&s[1..])
            ),
            Opcode::TensorWait { stores: false } => f.write_str("tcgen05.wait::ld.sync.aligned"),
            Opcode::TensorWait { stores: true } => f.write_str("tcgen05.wait::st.sync.aligned"),
            Opcode::TensorMma { kind, paired, a_in_tensor_memory, is_sparse } => {
                let (sparse, group) = (flag(is_sparse, ".sp"), group(paired));
                write!(f, "tcgen05.mma{sparse}.cta_group::{group}.kind::{kind} [{}]", s[0])?;
                let descriptor = 3 + usize::from(is_sparse);
                s.iter().enumerate().skip(1).try_for_each(|(at, operand)| {
                    let is_address = match at {
                        1 => a_in_tensor_memory,
                        _ => ![2, descriptor, s.len() - 1].contains(&at),
                    };
                    let [open, close] = ["[", "]"].map(|bracket| flag(is_address, bracket));
                    write!(f, ", {open}{operand}{close}")
                })
            }
            Opcode::TensorCopy { shape, paired } => {
                write!(f, "tcgen05.cp.cta_group::{}.{shape} [{}], {}", group(paired), s[0], s[1])
            }
            Opcode::TensorCommit { paired } => {
                write!(
                    f,
                    "tcgen05.commit.cta_group::{}.mbarrier::arrive::one.shared::cluster",
                    group(paired)
                )?;
                write!(f, "{}.b64 [{}]", flag(paired, ".multicast::cluster"), s[0])?;
                s[1..].iter().try_for_each(|mask| write!(f, ", {mask}"))
            }
            Opcode::TryCancel { multicast } => {
                write!(
                    f,
                    "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
                )?;
                write!(
                    f,
                    "{}.b128 [{}], [{}]",
                    flag(multicast, ".multicast::cluster::all"),
                    s[0],
                    s[1]
                )
            }
            Opcode::IsCancelled => write!(
                f,
                "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 {}, {}",
                d[0], s[0]
            ),
            Opcode::FirstCancelled(axis) => {
                write!(
                    f,
                    "clusterlaunchcontrol.query_cancel.get_first_ctaid::{}",
                    AXES[axis as usize]
                )?;
                write!(f, ".b32.b128 {}, {}", d[0], s[0])
            }

            Opcode::Promise { .. } => write!(f, "{} < {}", s[0], s[1]),
            Opcode::Remark(_) => s
                .iter()
                .zip(["", " from ", " ", " "])
                .try_for_each(|(it, before)| write!(f, "{before}{it}")),
            Opcode::Reuse(reuse) => match reuse {
                Reuse::Fresh => write!(f, "fresh {} bytes at {}", s[0], s[1]),
                Reuse::FreshColumns => write!(f, "fresh {} columns at {}", s[0], s[1]),
                Reuse::Forget => write!(f, "forget {} bytes at {}", s[0], s[1]),
                Reuse::Alias { kind } => {
                    write!(f, "alias {} bytes at {} of kind {kind}", s[0], s[1])
                }
                Reuse::AliasesEnd => write!(f, "aliases end"),
            },
            Opcode::Call(_) | Opcode::Inline(_) => unreachable!("it takes several lines"),
            Opcode::SetMaxNReg { increase } => {
                let direction = if increase { "inc" } else { "dec" };
                write!(f, "setmaxnreg.{direction}.sync.aligned.u32 {}", s[0])
            }
            Opcode::Return => f.write_str("ret"),
        }
    }
}

const AXES: [&str; 3] = ["x", "y", "z"];

fn flag(is_set: bool, text: &'static str) -> &'static str {
    if is_set { text } else { "" }
}

/// The rank, the tensor map with its coordinates, and the operands after those.
fn tensor_operands(operands: &[Operand]) -> (usize, String, &[Operand]) {
    let Operand::Int(rank) = operands[0] else { unreachable!("the rank comes first") };
    let (coordinates, rest) = operands[2..].split_at(rank as usize);
    (coordinates.len(), format!("[{}, {{{}}}]", operands[1], List(coordinates)), rest)
}

/// The depth of one instruction on operands of this type.
fn product_depth(input: Ty) -> u32 {
    match input {
        Ty::Tf32 => 8,
        Ty::F16 | Ty::BF16 => 16,
        _ => 32,
    }
}

/// Floating-point rounding is always explicit, since ptxas fuses a bare `mul` and `add`.
fn mnemonic(op: Alu, ty: Ty) -> &'static str {
    let is_float = matches!(ty, Ty::F16 | Ty::BF16 | Ty::F16x2 | Ty::BF16x2 | Ty::F32 | Ty::F64);
    let by_type = |float, integer| if is_float { float } else { integer };
    match op {
        Alu::Mov => "mov",
        Alu::Add => by_type("add.rn", "add"),
        Alu::Sub => by_type("sub.rn", "sub"),
        Alu::Mul => by_type("mul.rn", "mul.lo"),
        Alu::MulHi => "mul.hi",
        Alu::MulWide => "mul.wide",
        Alu::Mad => by_type("fma.rn", "mad.lo"),
        Alu::Div => by_type("div.rn", "div"),
        Alu::Rem => "rem",
        Alu::Min => by_type("min.NaN", "min"),
        Alu::Max => by_type("max.NaN", "max"),
        Alu::MinNum => "min",
        Alu::MaxNum => "max",
        Alu::Neg => "neg",
        Alu::Abs => "abs",
        Alu::And => "and",
        Alu::Or => "or",
        Alu::Xor => "xor",
        Alu::Not => "not",
        Alu::Shl => "shl",
        Alu::Shr => "shr",
        Alu::Bfe => "bfe",
        Alu::Bfi => "bfi",
        Alu::Popc => "popc",
        Alu::Clz => "clz",
        Alu::Prmt => "prmt",
        Alu::Selp => "selp",
        Alu::Sqrt => "sqrt.rn",
        Alu::Rsqrt => "rsqrt.approx",
        Alu::Ex2 => "ex2.approx",
        Alu::Ex2Ftz => "ex2.approx.ftz",
        Alu::Lg2 => "lg2.approx",
        Alu::Tanh => "tanh.approx",
    }
}

fn width(count: usize) -> &'static str {
    match count {
        2 => ".v2",
        4 => ".v4",
        _ => "",
    }
}

pub(crate) fn prefix(class: Class) -> &'static str {
    match class {
        Class::Pred => "%p",
        Class::B16 => "%h",
        Class::B32 => "%r",
        Class::B64 => "%rd",
        Class::B128 => "%rq",
    }
}

/// Items with commas between them.
pub(crate) struct List<'a, T>(pub &'a [T]);

impl<T: Display> Display for List<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return Ok(()) };
        first.fmt(f)?;
        rest.iter().try_for_each(|item| f.write_str(", ").and_then(|()| item.fmt(f)))
    }
}

impl<T: Spell> Spell for List<'_, T> {
    fn spell(&self, f: &mut impl Write) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return Ok(()) };
        first.spell(f)?;
        rest.iter().try_for_each(|item| f.write_str(", ").and_then(|()| item.spell(f)))
    }
}

/// One item, or several in braces.
struct Vector<'a, T>(&'a [T]);

impl<T: Display> Display for Vector<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            [only] => only.fmt(f),
            items => write!(f, "{{{}}}", List(items)),
        }
    }
}

/// An address.
struct At(Operand, i32);

impl Display for At {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            At(base, 0) => write!(f, "[{base}]"),
            At(base, offset) => write!(f, "[{base}+{offset}]"),
        }
    }
}

impl Spell for Reg {
    fn spell(&self, f: &mut impl Write) -> fmt::Result {
        f.write_str(prefix(self.class))?;
        f.write_str(itoa::Buffer::new().format(self.number))
    }
}

impl Spell for Operand {
    fn spell(&self, f: &mut impl Write) -> fmt::Result {
        match self {
            Operand::Reg(reg) => reg.spell(f),
            // Its magnitude is no signed literal.
            Operand::Int(i64::MIN) => f.write_str("0x8000000000000000"),
            Operand::Int(value) => f.write_str(itoa::Buffer::new().format(*value)),
            Operand::F32(bits) => write!(f, "0f{bits:08X}"),
            Operand::Special(Special::Tid(axis)) => write!(f, "%tid.{}", AXES[*axis as usize]),
            Operand::Special(Special::Ctaid(axis)) => write!(f, "%ctaid.{}", AXES[*axis as usize]),
            Operand::Special(Special::ClusterCtaid(axis)) => {
                write!(f, "%cluster_ctaid.{}", AXES[*axis as usize])
            }
            Operand::Symbol(symbol) => write!(f, "{symbol}"),
        }
    }
}

impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Symbol::SharedMemory => f.write_str("smem"),
            Symbol::Buffer(index) => write!(f, "buffer{index}"),
            Symbol::TensorMap(index) => write!(f, "map{index}"),
            Symbol::Text(index) => write!(f, "text{index}"),
            Symbol::Arguments => f.write_str("printed"),
            Symbol::Locals => f.write_str("locals"),
        }
    }
}

macro_rules! spellings {
    ($($name:ident { $($variant:ident $text:literal),* })*) => {$(
        impl $name {
            fn spelling(self) -> &'static str {
                match self { $($name::$variant => $text),* }
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.write_str(self.spelling())
            }
        }
    )*};
}

spellings! {
    Ty {
        Pred "pred", B16 "b16", B32 "b32", B64 "b64", S8 "s8", U8 "u8", S16 "s16", U16 "u16",
        S32 "s32", U32 "u32", S64 "s64", U64 "u64", F16 "f16", BF16 "bf16", F16x2 "f16x2",
        BF16x2 "bf16x2", F32 "f32", F64 "f64", B128 "b128", Tf32 "tf32", E4M3 "e4m3", E5M2 "e5m2",
        E4M3x2 "e4m3x2", E5M2x2 "e5m2x2"
    }
    Comparison { Eq "eq", Ne "ne", Lt "lt", Le "le", Gt "gt", Ge "ge", Neu "neu" }
    Rounding {
        Exact "", Nearest ".rn", IntNearest ".rni", IntZero ".rzi", IntDown ".rmi", IntUp ".rpi",
        Zero ".rz", Down ".rm", Up ".rp", Saturating ".rn.satfinite"
    }
    Memory {
        Param "param", Global "global", Shared "shared", Cluster "shared::cluster", Local "local",
        Generic ""
    }
    Update { Add "add", Min "min", Max "max", And "and", Or "or", Xor "xor", Exch "exch", Cas "cas" }
    Ordering {
        RelaxedGpu "relaxed.gpu", AcquireGpu "acquire.gpu", ReleaseGpu "release.gpu",
        AcquireReleaseBlock "acq_rel.cta"
    }
    MmaKind {
        F16 "f16", Tf32 "tf32", F8 "f8f6f4", I8 "i8", MxF8 "mxf8f6f4.block_scale.scale_vec::1X",
        MxF4 "mxf4.block_scale.scale_vec::2X", NvF4 "mxf4nvf4.block_scale.scale_vec::4X"
    }
    CopyShape {
        Wide "128x256b", Narrow "128x128b", Quarters "32x128b.warpx4", Halves "64x128b.warpx2::01_23"
    }
}
