//! Runs one operation of one thread, by handing it to the parts whose state it changes.
//!
//! A new operation gets an arm in `Interpreter::apply`, and one in `Interpreter::wait_for` if it
//! waits.

use crate::access::Accessor;
use crate::barrier::{BarrierId, Barriers, Signal, Waited, byte_count};
use crate::cancel::{self, Cancellations};
use crate::collective::{Collectives, Share};
use crate::control::{self, Turn};
use crate::deadlock::describe_semaphore;
use crate::dma::{self, Dma};
use crate::elementwise::compute;
use crate::gather::{elements_in_use, gathered, picks};
use crate::grid::{self, BlockId};
use crate::hazard::Use;
use crate::in_flight::InFlight;
use crate::lanes::Lanes;
use crate::memory::Memory;
use crate::mesh;
use crate::mma::{self, Mma};
use crate::options::Options;
use crate::owners::Owners;
use crate::print::Printer;
use crate::progress::Progress;
use crate::rearrange::rearrange;
use crate::semaphores::Semaphores;
use crate::site::{Outcome, Site};
use crate::slice::slice;
use crate::subcores::Subcore;
use crate::thread::Thread;
use crate::tmem_copy::TmemCopy;
use crate::view::View;
use crate::window::Windows;
use crate::work::Work;
use crate::{assertion, copies, footprint};
use smalti_ir::{AtomicOp, BinaryOp, Inst, Kernel, Op, SecondaryMap, Space, Value};
use smalti_tensor::memory::Headroom;
use std::rc::Rc;

/// The parts that the threads of all the blocks that are alive share.
pub(crate) struct Interpreter<'a, 'b> {
    kernel: &'a Kernel,
    memory: Memory<'a, 'b>,
    in_flight: InFlight<'a>,
    barriers: Barriers<'a>,
    semaphores: Semaphores<'a>,
    /// Whether the kernel's cores reach one another. Its DMAs are then never in flight.
    is_mesh: bool,
    collectives: Collectives,
    cancellations: Cancellations,
    windows: Windows<'a>,
    owners: Owners<'a>,
    printer: Printer,
    headroom: Headroom,
    footprints: SecondaryMap<Inst, usize>,
}

impl<'a, 'b> Interpreter<'a, 'b> {
    pub fn new(kernel: &'a Kernel, memory: Memory<'a, 'b>, options: &'a Options) -> Self {
        Interpreter {
            kernel,
            memory,
            in_flight: InFlight::new(kernel, options),
            barriers: Barriers::new(kernel),
            semaphores: Semaphores::new(kernel),
            is_mesh: kernel.is_mesh(),
            collectives: Collectives::default(),
            cancellations: Cancellations::default(),
            windows: Windows::new(kernel, options.tpu_rules),
            owners: Owners::new(kernel, options.tpu_rules),
            printer: Printer::new(options.max_printed_bytes),
            headroom: Headroom::default(),
            footprints: footprint::of_operations(kernel),
        }
    }

    /// What a run leaves.
    pub fn into_results(self) -> (Memory<'a, 'b>, Printer) {
        (self.memory, self.printer)
    }

    pub fn is_mesh(&self) -> bool {
        self.is_mesh
    }

    /// The verdict on a mesh whose cores have `ran` as far as they could.
    pub fn judge_mesh(&mut self, ran: Outcome) -> Outcome {
        mesh::judge(self.kernel, &mut self.memory, &self.semaphores, ran)
    }

    /// How many atomic operations have changed memory.
    pub fn updates(&self) -> u64 {
        self.memory.updates()
    }

    /// Runs the thread's next operation, or the end of its region.
    pub fn step(&mut self, thread: &mut Thread, progress: &mut Progress) -> Outcome<Turn> {
        let Some(inst) = thread.next_inst() else { return self.end_region(thread, progress) };
        let (kernel, site) = (self.kernel, progress.site(inst, thread.actor()));
        let in_use = |value| elements_in_use(kernel, thread, inst, value);
        self.memory.origins().check_deciding_operands(kernel, inst, in_use)?;
        if !self.wait_for(thread, site, progress)? {
            return Ok(Turn::Waits);
        }
        thread.advance();
        self.apply(thread, site, progress).map_err(|error| site.locate(kernel, error))?;
        Ok(Turn::GoesOn)
    }

    /// Does what is left when the last thread of a block exits.
    pub fn end_block(&mut self, block: BlockId, progress: &Progress) -> Outcome {
        self.in_flight.finish_block(block).land(self.kernel, &mut self.memory, progress)?;
        self.windows.close(block, &mut self.memory, &self.in_flight, &mut self.owners, progress)
    }

    /// Frees a block whose whole cluster has ended. It may have nothing in flight.
    pub fn free_block(&mut self, block: BlockId, progress: &Progress) -> Outcome {
        self.in_flight.check_finished(block, progress)?;
        if !self.is_mesh {
            // In a mesh, others may still reach both.
            self.semaphores.free_block(block)?;
            self.memory.free_block(block);
        }
        self.barriers.free_block(block);
        self.cancellations.free_block(block);
        Ok(())
    }

    pub fn collectives(&self) -> &Collectives {
        &self.collectives
    }

    /// What a thread that is stuck at `site` waits for.
    pub fn describe_wait(&mut self, thread: &Thread, site: Site) -> Option<String> {
        match *self.kernel.op(site.inst) {
            Op::Wait { barrier } => {
                Some(self.barriers.get(BarrierId::of(thread, barrier)).describe_wait(site.actor))
            }
            Op::WaitSignal { semaphore, amount, .. } if self.is_regular(semaphore) => {
                let state = self.semaphores.describe(BarrierId::of(thread, semaphore));
                Some(format!("{} from {state}", thread.i32(amount)))
            }
            Op::WaitDma { .. } | Op::WaitIndexedDma(_) => {
                let (id, bytes) = dma::awaited(self.kernel, thread, site.inst).ok()?;
                Some(format!("{bytes} bytes from {}", self.semaphores.describe(id)))
            }
            Op::SubcoreBarrier => {
                let absent = Vec::from_iter(self.semaphores.absent_subcores(site.actor.block));
                Some(format!("the subcores {absent:?}"))
            }
            Op::WaitSignal { semaphore, amount, .. } => {
                let view = thread.view(semaphore);
                let state = describe_semaphore(self.kernel, &mut self.memory, site, &view);
                Some(format!("{} from {state}", thread.i32(amount)))
            }
            _ => None,
        }
    }

    /// Does the waiting that an operation starts with, and says whether it is over.
    ///
    /// A wait may find a fault in an earlier operation, which is reported at that one.
    fn wait_for(&mut self, thread: &Thread, site: Site, progress: &Progress) -> Outcome<bool> {
        let (kernel, actor, in_flight) = (self.kernel, site.actor, &mut self.in_flight);
        let here = |error| site.locate(kernel, error);
        let due = match *kernel.op(site.inst) {
            Op::Wait { barrier } => {
                let id = BarrierId::of(thread, barrier);
                match self.barriers.get(id).wait(actor).map_err(here)? {
                    Waited::Blocked => return Ok(false),
                    Waited::Passed => return Ok(true),
                    Waited::PassedOnCopies => in_flight.complete_phase(id),
                }
            }
            Op::WaitSignal { semaphore, amount, keep }
                if kernel.ty(semaphore).space() == Some(Space::RegularSemaphore) =>
            {
                let (id, amount) = (BarrierId::of(thread, semaphore), thread.i32(amount));
                return Ok(self.semaphores.wait(site, id, amount, keep, self.memory.history()));
            }
            Op::WaitSignal { semaphore, amount, keep } => {
                let (semaphore, amount) = (thread.view(semaphore), thread.i32(amount));
                return self.access(site).wait_signal(&semaphore, amount, keep);
            }
            Op::SubcoreBarrier => return Ok(self.semaphores.meet(site, self.memory.history())),
            Op::WaitDma { .. } | Op::WaitIndexedDma(_) => {
                let (id, bytes) = dma::awaited(kernel, thread, site.inst).map_err(here)?;
                if self.is_mesh {
                    let history = self.memory.history();
                    return Ok(self.semaphores.wait(site, id, bytes as i64, false, history));
                }
                in_flight.wait_dma(id, bytes).map_err(here)?
            }
            Op::WaitMma { pending } => in_flight.wait_mma(actor, pending),
            Op::Dot { .. } => in_flight.wait_mma(actor, 0),
            Op::LoadOverlapped { accumulator } => {
                match in_flight.mmas_since_update(actor, accumulator) {
                    Some(later) => in_flight.wait_mma(actor, later),
                    None => return Ok(true),
                }
            }
            Op::Mma { .. } | Op::CopyToTmem { .. } | Op::CopyOut { .. } | Op::CommitCopies => {
                in_flight.finish_surplus()
            }
            Op::WaitCopyOut { pending, reads_only: false } => {
                in_flight.wait_copy_out(actor, pending)
            }
            Op::WaitCopyOut { pending, reads_only: true } => {
                in_flight.wait_copy_out_reads(actor, pending, &mut self.memory, progress);
                return Ok(true);
            }
            Op::Load { source: view } | Op::Store { target: view, .. }
                if kernel.ty(view).space() == Some(Space::Accumulator) =>
            {
                in_flight.wait_mma(actor, 0)
            }
            _ => return Ok(true),
        };
        due.land(kernel, &mut self.memory, progress)?;
        Ok(true)
    }

    /// The diagnostic has no main place: the caller knows it.
    fn apply(&mut self, thread: &mut Thread, site: Site, progress: &mut Progress) -> Outcome {
        let (kernel, Site { inst, actor, .. }) = (self.kernel, site);
        self.headroom.spend(self.footprints[inst], || 0, "the evaluator's next step")?;
        let result = || kernel.result(inst);
        match kernel.op(inst) {
            &Op::BlockIndex { axis } => thread.define_index(result(), actor.block[axis as usize]),
            &Op::StepIndex { axis } => {
                let step = grid::step(kernel, site.step);
                thread.define_index(result(), step[axis as usize])
            }
            &Op::Poll { barrier } => {
                let is_complete = self.barriers.get(BarrierId::of(thread, barrier)).poll(actor)?;
                thread.define_index(result(), is_complete.into())
            }
            Op::DeviceIndex => thread.define_index(result(), actor.block.device.unwrap_or(0)),
            Op::ThreadIndex => thread.define_index(result(), actor.thread),
            Op::LaneIndex => {
                let lane = actor.lane.expect("verified to be in a custom primitive");
                thread.define_index(result(), lane);
            }
            Op::Unary { .. }
            | Op::Binary { .. }
            | Op::Compare { .. }
            | Op::Select { .. }
            | Op::Fma { .. }
            | Op::Cast { .. }
            | Op::CastOverflowing { .. }
            | Op::Splat { .. }
            | Op::Iota { .. } => {
                let tile = compute(kernel, thread, site, self.memory.origins_mut());
                thread.define(result(), tile)
            }

            Op::Broadcast { .. }
            | Op::TileTranspose { .. }
            | Op::Reshape { .. }
            | Op::Bitcast { .. }
            | Op::Relayout { .. }
            | Op::Concat { .. }
            | Op::Reduce { .. } => thread.define(result(), rearrange(kernel, thread, inst)),
            Op::TileSlice { x, indices } => {
                let (whole, tile) =
                    (View::whole(*x, kernel.ty(*x).shape(), false), thread.tile(*x));
                let positions = slice(kernel, thread, *x, &whole, indices)?.positions();
                thread
                    .define(result(), positions.into_iter().flatten().map(|at| tile[at]).collect());
            }
            &Op::TileGather { x, indices, axis, out_of_range } => {
                let (tile, picks) =
                    (thread.tile(x), picks(kernel, thread, x, indices, axis, out_of_range)?);
                let found = picks.iter().map(|pick| pick.map_or(0.into(), |at| tile[at]));
                thread.define(result(), gathered(kernel, thread, inst, &picks, found));
            }
            &Op::Dot { a, b, full, .. } => {
                thread.define(result(), mma::dot(kernel, thread, inst, [a, b], full))
            }

            // In the kernel's own body, they last from one step to the next.
            Op::Smem { .. } | Op::Tmem { .. }
                if thread.enclosing_inst().is_none() && thread.lives(result()) > 0 => {}
            Op::Smem { .. }
            | Op::Tmem { .. }
            | Op::Accumulator { .. }
            | Op::Barriers { .. }
            | Op::Semaphores { .. }
            | Op::DmaSemaphores { .. } => {
                let whole = thread.allocate(result());
                self.memory.allocate(&whole);
                if thread.enclosing_inst().is_some() {
                    // What another core has sent before this is lost.
                    self.memory.note(site, &whole, Use::Write);
                }
            }
            Op::BarrierSemaphore => thread.set_view(result(), self.semaphores.barrier()),
            &Op::PassedSemaphores { source, .. } => {
                self.semaphores.receive(site, result(), &thread.view(source), &mut self.memory);
                thread.allocate(result());
            }
            Op::CoreSmem { array } => {
                let whole = View::whole(result(), &array.shape, false);
                thread.set_view(result(), whole.in_block(actor.block.subcore(0)))
            }
            &Op::Window { source } => self.windows.open(
                site,
                thread,
                source,
                &mut self.memory,
                &self.in_flight,
                &mut self.owners,
            )?,
            Op::Alias { source, array, .. } | Op::TmemAlias { source, array, .. } => {
                let view =
                    View::whole(result(), &array.shape, false).at_home(thread.view(*source).home);
                thread.set_view(result(), view);
            }
            Op::Slice { source, indices } => {
                let view = slice(kernel, thread, *source, &thread.view(*source), indices)?;
                thread.set_view(result(), view);
            }
            Op::Transpose { source, permutation } => {
                thread.set_view(result(), thread.view(*source).transpose(permutation));
            }
            Op::ReshapeView { source, shape } => {
                thread.set_view(result(), thread.view(*source).reshape(shape))
            }
            Op::Stride { source, steps } => {
                thread.set_view(result(), thread.view(*source).stride(steps))
            }
            &Op::Swizzle { source, bytes } => {
                thread.set_view(result(), thread.view(source).swizzle(bytes))
            }
            &Op::Peer { source, block } => {
                let peer = grid::peer(kernel, actor.block, thread.i32(block))?;
                thread.set_view(result(), thread.view(source).in_block(peer));
            }

            &Op::Load { source } | &Op::LoadOverlapped { accumulator: source } => {
                let elements = self.access(site).load(&thread.view(source))?;
                thread.define(result(), elements.into());
            }
            &Op::Store { target, value } => {
                self.access(site).store(&thread.view(target), &thread.tile(value))?
            }
            &Op::LoadMasked { source, mask } => {
                let elements =
                    self.access(site).load_masked(&thread.view(source), &thread.tile(mask))?;
                thread.define(result(), elements.into());
            }
            &Op::StoreMasked { target, value, mask } => {
                let (value, mask) = (thread.tile(value), thread.tile(mask));
                self.access(site).store_masked(&thread.view(target), &value, &mask)?
            }
            &Op::Gather { source, indices, axis, out_of_range } => {
                let picks = picks(kernel, thread, source, indices, axis, out_of_range)?;
                let found = self.access(site).load(&thread.view(source).pick(&picks))?;
                thread.define(result(), gathered(kernel, thread, inst, &picks, found));
            }
            &Op::Scatter { target, indices, value, axis } => {
                self.access(site).scatter(thread, target, indices, value, axis)?
            }
            &Op::Atomic { op, target, value, fetch } => {
                let old = self.access(site).atomic(thread, op, [target, value])?;
                if fetch {
                    thread.define(result(), Rc::from(old));
                }
            }
            &Op::LoadIndexed { source, ref indices, mask } => {
                let found = self.subcore(thread, site).load(source, indices, mask)?;
                thread.define(result(), found)
            }
            &Op::StoreIndexed { target, ref indices, value, mask, adds } => {
                self.subcore(thread, site).store([target, value], indices, mask, adds)?
            }
            &Op::FetchAdd { target, value, subcore } => {
                let old = self.subcore(thread, site).fetch_add([target, value, subcore])?;
                thread.define(result(), old)
            }
            Op::IndexedDma(dma) => {
                let memory = &mut self.memory;
                Subcore { kernel, thread, site, memory }.start(dma, &mut self.semaphores)?
            }
            &Op::ReadSemaphore { semaphore } => {
                let held = self.semaphores.held(BarrierId::of(thread, semaphore));
                thread.define_index(result(), held as u32)
            }
            &Op::Signal { semaphore, .. } if self.is_regular(semaphore) => {
                mesh::signal(kernel, thread, site, &mut self.semaphores, self.memory.history())?
            }
            &Op::Signal { semaphore, amount, .. } => {
                self.access(site).atomic(
                    thread,
                    AtomicOp::Combine(BinaryOp::Add),
                    [semaphore, amount],
                )?;
            }

            Op::CopyIn { .. } => self.copy_in(thread, site, progress)?,
            Op::CopyOut { .. } => {
                if let Some(work) = copies::copy_out(kernel, thread, inst) {
                    self.in_flight.start(&self.memory, site, work)?;
                }
            }
            Op::Dma { .. } if self.is_mesh => {
                mesh::dma(kernel, thread, site, &mut self.semaphores, &mut self.memory)?
            }
            Op::Dma { .. } => {
                let Some(dma) = Dma::new(kernel, thread, inst)? else { return Ok(()) };
                self.owners.claim_reading(actor.block, &dma.source)?;
                self.owners.claim(actor.block, &dma.target)?;
                self.in_flight.start(&self.memory, site, Work::Dma(dma))?;
            }
            Op::CommitCopies => self.in_flight.start(&self.memory, site, Work::EndOfGroup)?,
            Op::Mma { .. } => {
                let mma = Mma::new(kernel, thread, inst)?;
                mma.check_apart(kernel, self.memory.aliases())?;
                self.in_flight.start(&self.memory, site, Work::Mma(mma))?;
            }
            &Op::CopyToTmem { source, target, paired } => {
                let copy = TmemCopy::new(kernel, thread, source, target, paired)?;
                self.in_flight.start(&self.memory, site, Work::CopyToTmem(copy))?;
            }
            &Op::CommitMma { barrier, paired } => {
                let own = BarrierId::of(thread, barrier);
                let blocks = if paired { grid::pair(kernel, own.block) } else { vec![own.block] };
                for barrier in blocks.iter().map(|&block| BarrierId { block, ..own }) {
                    self.in_flight.commit_mmas(actor, blocks.len(), barrier);
                    self.barriers.get(barrier).signal(Signal::ASYNC_ARRIVAL)?;
                }
            }
            &Op::TryCancel { response, barrier } => {
                let request = self.cancellations.request(kernel, thread, response, barrier)?;
                let share = self.collectives.join(site, request, &mut self.barriers, progress);
                let work = cancel::answer(share.cancelled, thread.view(response));
                self.start_share(site, share, work, Signal::ASYNC_ARRIVAL)?;
            }
            &Op::Cancelled { response } => {
                let answer = self.access(site).load(&thread.view(response))?;
                self.cancellations.read_answer(kernel, thread, inst, &answer);
            }

            &Op::Arrive { barrier, block } => {
                let own = BarrierId::of(thread, barrier);
                let peer = |rank| grid::peer(kernel, actor.block, thread.i32(rank));
                let block = block.map_or(Ok(own.block), peer)?;
                self.signal(BarrierId { block, ..own }, true, 0)?;
            }
            &Op::ArriveExpectTx { barrier, bytes } => {
                self.signal(BarrierId::of(thread, barrier), true, byte_count(thread, bytes)?)?;
            }
            &Op::CompleteTx { barrier, bytes } => {
                self.signal(BarrierId::of(thread, barrier), false, -byte_count(thread, bytes)?)?;
            }

            Op::Print { format, values } => self.printer.print(kernel, thread, format, values)?,
            Op::Assert { condition, message, shown } => {
                assertion::assert(kernel, thread, *condition, message, *shown)?
            }

            &Op::Forget { target } => self.memory.forget(&thread.view(target)),
            &Op::Discard { target } => self.memory.discard(target),
            Op::Promise { x, limit, message, .. } => {
                assertion::promise(thread, *x, *limit, message)?
            }

            Op::For { start, init, .. } => {
                control::iterate(kernel, thread, inst, thread.i32(*start), thread.tiles(init))
            }
            Op::While { condition, init, .. } => {
                control::repeat(kernel, thread, inst, thread.holds(*condition), thread.tiles(init));
            }
            &Op::If { condition, then, otherwise } => {
                thread.enter(if thread.holds(condition) { then } else { otherwise }, Some(inst));
            }
            &Op::Scope { body } => thread.enter(body, Some(inst)),
            &Op::WarpMap { body, .. } => thread.split_into_warps(inst, body),
            Op::Custom { .. } => {
                control::run_next_lane(kernel, thread, inst, Lanes::new(kernel, inst, actor))
            }
            Op::Ptx { .. } => unreachable!("such kernels are refused"),

            // Waits are over by now, and the end of a region reads what it yields.
            Op::Wait { .. }
            | Op::WaitSignal { .. }
            | Op::WaitDma { .. }
            | Op::WaitIndexedDma(_)
            | Op::SubcoreBarrier
            | Op::WaitMma { .. }
            | Op::WaitCopyOut { .. } => {}
            Op::Yield { .. } | Op::Return { .. } => {}
            Op::CommitSmem | Op::SetRegisters { .. } | Op::Prefetch { .. } => {}
        }
        Ok(())
    }

    fn end_region(&mut self, thread: &mut Thread, progress: &mut Progress) -> Outcome<Turn> {
        let (kernel, actor, frame) = (self.kernel, thread.actor(), thread.leave());
        if frame.owner.is_none() && progress.is_in_last_step(actor.block) {
            return Ok(Turn::GoesOn);
        }
        for accumulator in frame.accumulators {
            if self.in_flight.mmas_since_update(actor, accumulator).is_some() {
                self.in_flight.wait_mma(actor, 0).land(kernel, &mut self.memory, progress)?;
            }
            self.memory.free_accumulator(&thread.view(accumulator));
        }
        let Some(owner) = frame.owner else {
            progress.next_step(actor.block);
            thread.enter(frame.region, None);
            return Ok(Turn::GoesOn);
        };
        control::resume(kernel, thread, owner, frame.region, self.memory.origins(), progress)
    }

    fn copy_in(&mut self, thread: &Thread, site: Site, progress: &mut Progress) -> Outcome {
        let Some(copy) = copies::copy_in(self.kernel, thread, site.inst) else { return Ok(()) };
        if let Some(request) = copy.request {
            let share = self.collectives.join(site, request, &mut self.barriers, progress);
            return self.start_share(site, share, copy.work, copy.signal);
        }
        self.in_flight.start_on(&self.memory, site, copy.work, copy.barrier, None)?;
        self.barriers.get(copy.barrier).signal(copy.signal)
    }

    /// Starts a block's share of a collective. Only the barrier's own block signals it.
    fn start_share(&mut self, site: Site, share: Share, work: Work, signal: Signal) -> Outcome {
        self.in_flight.start_on(&self.memory, site, work, share.barrier, Some(share.collective))?;
        if share.barrier.block == site.actor.block {
            self.barriers.get(share.barrier).signal(signal)?;
        }
        if share.is_last {
            self.in_flight.release(share.collective);
        }
        Ok(())
    }

    fn signal(&mut self, barrier: BarrierId, arrives: bool, bytes: i64) -> Outcome {
        self.barriers.get(barrier).signal(Signal { arrives, bytes, is_copy: false })
    }

    fn is_regular(&self, semaphore: Value) -> bool {
        self.kernel.ty(semaphore).space() == Some(Space::RegularSemaphore)
    }

    fn subcore<'r>(&'r mut self, thread: &'r Thread, site: Site) -> Subcore<'r, 'a, 'b> {
        Subcore { kernel: self.kernel, thread, site, memory: &mut self.memory }
    }

    fn access(&mut self, site: Site) -> Accessor<'_, 'a, 'b> {
        Accessor::new(self.kernel, site, &mut self.memory, &self.in_flight)
    }
}
