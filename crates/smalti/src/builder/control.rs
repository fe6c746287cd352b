use super::{Builder, Handle, Operand, Scalar, Tile, saturate};
use sealed::Handles;
use smalti_ir::{Inst, Op, Region, Value};
use smalti_tensor::Element;
use std::ops::Range;

/// What a loop can carry, or a branch can give: a [`Tile`], or a tuple or array of them.
pub trait Carry<'k>: Handles<'k> {}

impl<'k, C: Handles<'k>> Carry<'k> for C {}

mod sealed {
    pub trait Handles<'k>: Sized {
        fn flatten(self, handles: &mut Vec<super::Handle<'k>>);
        fn gather(next: &mut dyn FnMut() -> super::Handle<'k>) -> Self;
    }
}

impl<'k, T: Element> Handles<'k> for Tile<'k, T> {
    fn flatten(self, handles: &mut Vec<Handle<'k>>) {
        handles.push(self.handle());
    }

    fn gather(next: &mut dyn FnMut() -> Handle<'k>) -> Self {
        Tile::new(next())
    }
}

impl<'k, C: Handles<'k>, const N: usize> Handles<'k> for [C; N] {
    fn flatten(self, handles: &mut Vec<Handle<'k>>) {
        self.into_iter().for_each(|part| part.flatten(handles));
    }

    fn gather(next: &mut dyn FnMut() -> Handle<'k>) -> Self {
        std::array::from_fn(|_| C::gather(next))
    }
}

impl<'k> Handles<'k> for () {
    fn flatten(self, _: &mut Vec<Handle<'k>>) {}

    fn gather(_: &mut dyn FnMut() -> Handle<'k>) {}
}

macro_rules! tuple_handles {
    ($(($($name:ident $position:tt),*))*) => {$(
        impl<'k, $($name: Handles<'k>),*> Handles<'k> for ($($name,)*) {
            fn flatten(self, handles: &mut Vec<Handle<'k>>) {
                $(self.$position.flatten(handles);)*
            }

            fn gather(next: &mut dyn FnMut() -> Handle<'k>) -> Self {
                ($($name::gather(next),)*)
            }
        }
    )*};
}

tuple_handles!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// Control flow. Each closure is traced once, and what it makes can't be used outside it.
impl<'k> Builder {
    /// Runs `body` for each index of the range, in a loop on the GPU. For bounds that are known
    /// only at run time, give two scalars: `k.constant(0)..count`.
    #[track_caller]
    pub fn for_each(&'k self, range: Range<impl Operand<'k, i32>>, body: impl FnOnce(Scalar<'k>)) {
        self.for_each_step(range, 1, body);
    }

    /// As [`for_each`](Builder::for_each), for every `step`th index.
    #[track_caller]
    pub fn for_each_step(
        &'k self,
        range: Range<impl Operand<'k, i32>>,
        step: usize,
        body: impl FnOnce(Scalar<'k>),
    ) {
        self.repeat(range, step, (), |index, ()| body(index));
    }

    /// A loop that carries tiles from each round to the next, and gives the last ones.
    #[track_caller]
    pub fn fold<C: Carry<'k>>(
        &'k self,
        range: Range<impl Operand<'k, i32>>,
        init: C,
        body: impl FnOnce(Scalar<'k>, C) -> C,
    ) -> C {
        self.repeat(range, 1, init, body)
    }

    /// Runs `body` if the scalar `condition` holds.
    #[track_caller]
    pub fn when(&'k self, condition: impl Operand<'k, bool>, body: impl FnOnce()) {
        self.if_else(condition, body, || ());
    }

    /// Runs one of two closures, by the scalar `condition`, and gives its result.
    #[track_caller]
    pub fn if_else<C: Carry<'k>>(
        &'k self,
        condition: impl Operand<'k, bool>,
        then: impl FnOnce() -> C,
        otherwise: impl FnOnce() -> C,
    ) -> C {
        let condition = self.operand(condition);
        let (then, otherwise) = (self.new_region(then), self.new_region(otherwise));
        self.results(self.push(Op::If { condition, then, otherwise }))
    }

    /// Runs `body`, and frees the shared memory that it allocates. Copies and MMAs that use that
    /// memory must have finished by its end.
    #[track_caller]
    pub fn scope<C: Carry<'k>>(&'k self, body: impl FnOnce() -> C) -> C {
        let body = self.new_region(body);
        self.results(self.push(Op::Scope { body }))
    }

    #[track_caller]
    fn repeat<C: Carry<'k>>(
        &'k self,
        range: Range<impl Operand<'k, i32>>,
        step: usize,
        init: C,
        round: impl FnOnce(Scalar<'k>, C) -> C,
    ) -> C {
        let (start, end, init) =
            (self.operand(range.start), self.operand(range.end), self.flatten(init));
        let body = self.state.borrow_mut().kernel.add_loop_body(&init);
        let params = self.state.borrow().kernel.region_params(body).to_vec();
        let (index, carried) = self.gather(&params);
        self.fill(body, || round(index, carried));
        self.results(self.push(Op::For { start, end, step: saturate(step), init, body }))
    }

    #[track_caller]
    fn new_region<C: Carry<'k>>(&'k self, body: impl FnOnce() -> C) -> Region {
        let region = self.state.borrow_mut().kernel.add_region();
        self.fill(region, body);
        region
    }

    #[track_caller]
    fn fill<C: Carry<'k>>(&'k self, region: Region, body: impl FnOnce() -> C) {
        let outer = std::mem::replace(&mut self.state.borrow_mut().region, region);
        let values = self.flatten(body());
        if !values.is_empty() {
            self.push(Op::Yield { values });
        }
        self.state.borrow_mut().region = outer;
    }

    #[track_caller]
    fn flatten(&'k self, carried: impl Carry<'k>) -> Vec<Value> {
        let mut handles = Vec::new();
        carried.flatten(&mut handles);
        self.at(std::panic::Location::caller(), || {
            handles.into_iter().map(|h| self.own(h)).collect()
        })
    }

    fn results<C: Carry<'k>>(&'k self, inst: Inst) -> C {
        let results = self.state.borrow().kernel.results(inst).to_vec();
        self.gather(&results)
    }

    fn gather<C: Carry<'k>>(&'k self, values: &[Value]) -> C {
        let mut values = values.iter();
        C::gather(&mut || Handle {
            k: self,
            value: *values.next().expect("one value for each tile of `C`"),
        })
    }
}
