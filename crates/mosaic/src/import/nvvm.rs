//! The `nvvm` dialect, and NVVM's intrinsics. Each operation is one PTX instruction, so most are spelt as inline PTX.

use super::inline::emit;
use super::state::{State, unknown};
use super::value::Value;
use crate::asm::{Asm, Input};
use crate::mlir::{Op, Result, Type, unsupported};
use crate::scalar::pointer::class_of_space;
use crate::scalar::{Int, Scalar, class_of, int};
use smalti_gpu::Feature;
use smalti_gpu::lane::{Class, Comparison, Opcode};

pub(super) fn translate(state: &mut State, op: &Op) -> Result<()> {
    if let Some(value) = pure(state, op)? {
        return state.define(op, value);
    }
    // A barrier's state is never kept, so it goes to the sink.
    let is_arrival = op.name.starts_with("nvvm.mbarrier.arrive");
    if is_arrival && op.results.clone().any(|it| state.liveness.is_used(it)) {
        return Err(unsupported("the state that an arrival gives"));
    }
    let types = match state.types[op.results.clone()].first().filter(|_| !is_arrival) {
        Some(Type::Struct(fields)) => fields,
        ty => ty.map_or(&[][..], std::slice::from_ref),
    };
    let class = |ty: &Type| match (ty, ty.scalars()?) {
        (&Type::Pointer(space), _) => Ok(class_of_space(space)),
        (_, (1, bits)) => Ok(class_of(bits)),
        _ => Err(ty.refusal()),
    };
    let results =
        types.iter().map(|ty| Ok(state.code.new_reg(class(ty)?))).collect::<Result<Vec<_>>>()?;
    let input =
        |index| Ok(Input::new(state.scalar(op, index)?, class(state.operand_type(op, index)?)?));
    let inputs = (0..op.operands.len()).map(input).collect::<Result<Vec<_>>>()?;

    let spelling = spell(state, op, results.len())?;
    let template = crate::asm::normalised(&spelling, results.len() + inputs.len())?;
    let mut asm = Asm { template, results, inputs };
    emit(state, &mut asm)?;
    let mut values: Vec<Value> =
        asm.results.iter().map(|&it| Scalar::of(&mut state.code, it).into()).collect();
    match values.len() {
        0 => Ok(()),
        1 => state.define(op, values.remove(0)),
        _ => state.define(op, Value::Aggregate(values.into())),
    }
}

/// Mosaic elects a lane and broadcasts the warp's number again for each use, so these are shared.
fn pure(state: &mut State, op: &Op) -> Result<Option<Scalar>> {
    let is = |state: &State, index, value: i32| {
        state
            .scalar(op, index)
            .is_ok_and(|it| it.as_constant().is_some_and(|it| it as i32 == value))
    };
    match &*op.name {
        "nvvm.elect.sync" if op.operands.is_empty() || is(state, 0, -1) => {
            if state.target.has(Feature::Conveniences) {
                return Ok(Some(Scalar::Pred(state.code.pure(Opcode::Elect, Class::Pred, &[]))));
            }
            let lane = Int::within(
                crate::asm::computed(&mut state.code, "mov.u32 $0, %laneid;", &[]),
                0,
                31,
            );
            Ok(Some(int::compare(
                &mut state.code,
                32,
                Comparison::Eq,
                false,
                lane,
                Int::constant(0),
            )))
        }
        "nvvm.shfl.sync"
            if op.case("kind")? == "idx"
                && [(0, -1), (2, 0), (3, 31)]
                    .into_iter()
                    .all(|(index, value)| is(state, index, value))
                && matches!(state.result_type(op)?, Type::Int(32)) =>
        {
            let value = state.index(op, 1)?;
            let word = Scalar::Int(value).reg(&mut state.code, Class::B32);
            let shared = state.code.pure(Opcode::Broadcast, Class::B32, &[word.into()]);
            Ok(Some(value.alike(&mut state.code, shared).into()))
        }
        _ => Ok(None),
    }
}

/// `$first` and on, with commas between them.
fn list(first: usize, count: usize) -> String {
    (first..first + count).map(|it| format!("${it}")).collect::<Vec<_>>().join(", ")
}

/// The template, in which the operands follow so many results.
fn spell(state: &State, op: &Op, results: usize) -> Result<String> {
    let is_guarded = op.operands.last().is_some_and(|&it| matches!(state.types[it], Type::Int(1)));
    let count = op.operands.len() - usize::from(is_guarded);
    let guard = if is_guarded { format!("@${} ", results + count) } else { String::new() };
    let flag = |name, text| if op.flag(name) { text } else { "" };
    let is_local = state.operand_type(op, 0).is_ok_and(|it| matches!(it, Type::Pointer(3)));
    let is_remote = state.operand_type(op, 0).is_ok_and(|it| matches!(it, Type::Pointer(7)));
    let scope = op.case("scope").unwrap_or("cta");
    let is_plain = is_local && !op.flag("relaxed") && scope == "cta";
    let segments = op.numbers("operandSegmentSizes").unwrap_or_default();
    let is_tiled = op.case("mode").unwrap_or("tile") == "tile" && op.attribute("group").is_none();

    let commit =
        |group| format!("tcgen05.commit.cta_group::{group}.mbarrier::arrive::one.shared::cluster");

    Ok(match (op.name.trim_start_matches("nvvm."), count) {
        ("shfl.sync", 4) => {
            let valid = flag("return_value_and_is_valid", "|$1");
            format!("shfl.sync.{}.b32 $0{valid}, {}, ${results};", op.case("kind")?, list(results + 1, 3))
        }
        ("vote.sync", _) => match op.case("kind")? {
            "ballot" => "vote.sync.ballot.b32 $0, $2, $1;".into(),
            kind => format!("vote.sync.{kind}.pred $0, $2, $1;"),
        },
        ("redux.sync", 2) => {
            let (name, ty) = match op.case("kind")? {
                kind @ ("add" | "min" | "max") => (kind, "s32"),
                kind @ ("umin" | "umax") => (&kind[1..], "u32"),
                kind @ ("fmin" | "fmax") => (&kind[1..], "f32"),
                kind => (kind, "b32"),
            };
            format!("redux.sync.{name}{}{}.{ty} $0, $1, $2;", flag("abs", ".abs"), flag("nan", ".NaN"))
        }
        ("bar.warp.sync", 1) => "bar.warp.sync $0;".into(),
        ("barrier", 0) if results == 0 => "barrier.sync 0;".into(),
        ("barrier", 1 | 2) if results == 0 && segments.first() == Some(&1) => format!("barrier.sync {};", list(0, count)),
        ("barrier.arrive", 1) => "barrier.arrive 0, $0;".into(),
        ("barrier.arrive", 2) => "barrier.arrive $0, $1;".into(),
        ("nanosleep", 1) => "nanosleep.u32 $0;".into(),
        ("mapa", 2) if is_local => "mapa.shared::cluster.u32 $0, $1, $2;".into(),
        ("cluster.arrive", 0) => format!("barrier.cluster.arrive{};", flag("aligned", ".aligned")),
        ("cluster.arrive.relaxed", 0) => format!("barrier.cluster.arrive.relaxed{};", flag("aligned", ".aligned")),
        ("cluster.wait", 0) => format!("barrier.cluster.wait{};", flag("aligned", ".aligned")),
        ("setmaxregister", 0) => {
            let action = if op.case("action")? == "increase" { "inc" } else { "dec" };
            format!("setmaxnreg.{action}.sync.aligned.u32 {};", op.number("regCount")?)
        }

        ("fence.mbarrier.init", 0) => "fence.mbarrier_init.release.cluster;".into(),
        ("fence.proxy", 0) => match op.case("kind")? {
            "async.shared" => format!("fence.proxy.async.shared::{};", op.case("space")?),
            kind => format!("fence.proxy.{kind};"),
        },
        ("memory.barrier", 0) => format!("fence.sc.{};", op.case("scope")?),
        ("tcgen05.fence", 0) => format!("tcgen05.fence::{}_thread_sync;", op.case("kind")?),
        ("llvm.call_intrinsic", _) => match (op.string("intrin")?, count) {
            ("llvm.nvvm.tcgen05.commit.cg1", 1) => format!("{}.b64 [$0];", commit(1)),
            ("llvm.nvvm.tcgen05.commit.mc.cg2", 2) => format!("{}.multicast::cluster.b64 [$0], $1;", commit(2)),
            (name, _) => return Err(unsupported(format_args!("`{name}`"))),
        },
        ("tcgen05.wait", 0) => {
            format!("tcgen05.wait::{}.sync.aligned;", if op.case("kind")? == "load" { "ld" } else { "st" })
        }
        ("wgmma.fence.aligned", 0) => "wgmma.fence.sync.aligned;".into(),
        ("wgmma.commit.group.sync.aligned", 0) => "wgmma.commit_group.sync.aligned;".into(),
        ("wgmma.wait.group.sync.aligned", 0) => format!("wgmma.wait_group.sync.aligned {};", op.number("group")?),

        ("mbarrier.init", 2) if is_plain => format!("{guard}mbarrier.init.shared::cta.b64 [$0], $1;"),
        ("mbarrier.inval", 1) if is_plain => "mbarrier.inval.shared::cta.b64 [$0];".into(),
        ("mbarrier.arrive", 1 | 2) if is_plain => {
            format!("mbarrier.arrive.shared::cta.b64 _, [$0]{};", if count == 2 { ", $1" } else { "" })
        }
        ("mbarrier.arrive.nocomplete", 2) if is_plain => {
            "mbarrier.arrive.noComplete.shared::cta.b64 _, [$0], $1;".into()
        }
        ("mbarrier.arrive.expect_tx", 2) if is_plain => {
            format!("{guard}mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;")
        }
        ("mbarrier.arrive.expect_tx", 2) if is_remote && !op.flag("relaxed") => format!(
            "{guard}mbarrier.arrive.expect_tx.release.{scope}.shared::cluster.b64 _, [$0], $1;"
        ),
        ("mbarrier.expect_tx", 2) if is_plain => "mbarrier.expect_tx.shared::cta.b64 [$0], $1;".into(),
        ("mbarrier.complete_tx", 2) if is_plain => "mbarrier.complete_tx.shared::cta.b64 [$0], $1;".into(),
        ("mbarrier.test.wait", 2) if is_plain => "mbarrier.test_wait.parity.shared::cta.b64 $0, [$1], $2;".into(),
        ("mbarrier.try_wait.parity", 3) if is_plain => {
            "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1, $2; @!done bra again; }".into()
        }

        ("cp.async.shared.global", 2 | 3) => {
            let (cache, size) = (op.case("modifier")?, op.number("size")?);
            format!("cp.async.{cache}.shared.global [$0], [$1], {size}{};", if count == 3 { ", $2" } else { "" })
        }
        ("cp.async.commit.group", 0) => "cp.async.commit_group;".into(),
        ("cp.async.wait.group", 0) => format!("cp.async.wait_group {};", op.number("n")?),
        ("cp.async.mbarrier.arrive", 1) if is_local => {
            format!("cp.async.mbarrier.arrive{}.shared.b64 [$0];", flag("noinc", ".noinc"))
        }
        ("cp.async.bulk.commit.group", 0) => "cp.async.bulk.commit_group;".into(),
        ("cp.async.bulk.wait_group", 0) => {
            format!("cp.async.bulk.wait_group{} {};", flag("read", ".read"), op.number("group")?)
        }
        ("cp.async.bulk.tensor.global.shared.cta", _) if is_tiled => {
            let [1, 1, rank @ 1..=5, 0, _] = segments[..] else { return Err(unknown(op)) };
            let coordinates = list(2, rank as usize);
            format!("{guard}cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [$0, {{{coordinates}}}], [$1];")
        }
        ("cp.async.bulk.tensor.shared.cluster.global", _) if is_tiled => {
            let [1, 1, rank @ 1..=5, 1, 0, has_mask, 0, _] = segments[..] else { return Err(unknown(op)) };
            let (coordinates, barrier) = (list(2, rank as usize), rank + 2);
            let (space, multicast, mask) = match has_mask {
                0 => ("cta", "", String::new()),
                _ => ("cluster", ".multicast::cluster", format!(", ${}", barrier + 1)),
            };
            format!(
                "{guard}cp.async.bulk.tensor.{rank}d.shared::{space}.global.mbarrier::complete_tx::bytes{multicast} \
                 [$0], [$1, {{{coordinates}}}], [${barrier}]{mask};"
            )
        }

        ("ldmatrix", 1) if is_local => {
            format!("ldmatrix{} {{{}}}, [${results}];", matrices(op, op.number("num")?)?, list(0, results))
        }
        ("stmatrix", 2..) if is_local => {
            format!("stmatrix{} [$0], {{{}}};", matrices(op, count as i64 - 1)?, list(1, count - 1))
        }
        _ => return Err(unknown(op)),
    })
}

/// The qualifiers of `ldmatrix` and `stmatrix`.
fn matrices(op: &Op, count: i64) -> Result<String> {
    let shape = op.case("shape")?.replace([' ', '=', ','], "");
    let transposed = if op.case("layout")? == "col" { ".trans" } else { "" };
    Ok(format!(".sync.aligned.{shape}.x{count}{transposed}.shared.{}", op.case("eltType")?))
}
