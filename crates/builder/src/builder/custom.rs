//! Custom primitives: code for one lane, with inline PTX.

use super::{Barrier, Barriers, Builder, Carry, Handle, Layout, Ref, Scalar, Tile, array_of};
use crate::transform::{MemRefTransform, layout_steps};
use smalti_ir::{Argument, Array, Form, Op, Type};
use smalti_tensor::Element;
use std::panic::Location;

/// What a custom primitive takes: a scalar, a reference, a barrier, something [`Declared`], or a
/// tuple or array of them.
pub trait Arguments<'k>: sealed::Takes<'k> {}

impl<'k, A: sealed::Takes<'k>> Arguments<'k> for A {}

/// What the body of a custom primitive gives: a scalar, a [`Part`], or a tuple or array of them.
pub trait Returns<'k>: sealed::Gives<'k> {}

impl<'k, R: sealed::Gives<'k>> Returns<'k> for R {}

mod sealed {
    use super::{Array, Carry, Form, Handle};

    pub trait Takes<'k> {
        /// The same, without declarations.
        type Seen;
        fn declare(self, arguments: &mut Vec<(Handle<'k>, Form)>);
        fn seen(next: &mut dyn FnMut() -> Handle<'k>) -> Self::Seen;
    }

    pub trait Gives<'k> {
        /// The same, with a whole tile for each part.
        type Whole: Carry<'k>;
        fn declare(self, results: &mut Vec<(Handle<'k>, (Array, Form))>);
    }
}

use sealed::{Gives, Takes};

/// An argument of a custom primitive, from [`Tile::in_layout`] or [`Ref::in_layout`].
#[derive(Clone)]
pub struct Declared<H>(H, Form);

/// A lane's part of a result of a custom primitive, from [`Tile::part_of`].
#[derive(Clone)]
pub struct Part<'k, T>(Tile<'k, T>, (Array, Form));

/// The lane that runs the body of a custom primitive.
#[derive(Clone, Copy)]
pub struct Lane<'k> {
    k: &'k Builder,
    ptx_version: Option<(u32, u32)>,
}

impl<'k> Builder {
    /// A custom primitive: each of the 128 lanes runs `body` on its own, with `arguments` and nothing
    /// else from outside. It sees its own elements of each tile, and returns its part of each
    /// result. Lanes that hold the same element, as all do of a scalar, must return the same bits.
    ///
    /// ```
    /// use smalti::{Kernel, Layout};
    ///
    /// Kernel::build("reverse_bits", |k| {
    ///     let x = k.inout::<u32>("x", [128]);
    ///     x.store(k.custom(x.load().in_layout(Layout::strided(1)), |lane, own| {
    ///         let reversed: smalti::Scalar<u32> = lane.ptx("brev.b32 $0, $1;", own.at(0));
    ///         k.splat([1], reversed).part_of([128], Layout::strided(1))
    ///     }));
    /// })?;
    /// # Ok::<(), smalti::Error>(())
    /// ```
    #[track_caller]
    pub fn custom<A: Arguments<'k>, R: Returns<'k>>(
        &'k self,
        arguments: A,
        body: impl FnOnce(Lane<'k>, A::Seen) -> R,
    ) -> R::Whole {
        let arguments = self.arguments(arguments);
        let region = self.state.borrow_mut().kernel.add_custom_body(&arguments);
        let mut params = self.state.borrow().kernel.region_params(region).to_vec().into_iter();
        let seen = A::seen(&mut || Handle { k: self, value: params.next().expect("one for each") });

        let outer = std::mem::replace(&mut self.state.borrow_mut().region, region);
        let mut returned = Vec::new();
        body(Lane { k: self, ptx_version: None }, seen).declare(&mut returned);
        let (values, results) = self.at(Location::caller(), || {
            returned.into_iter().map(|(part, result)| (self.own(part), result)).unzip()
        });
        self.push(Op::Return { values });
        self.state.borrow_mut().region = outer;
        self.results(self.push(Op::Custom { arguments, results, body: region }))
    }

    #[track_caller]
    fn arguments(&'k self, arguments: impl Arguments<'k>) -> Vec<Argument> {
        let mut declared = Vec::new();
        arguments.declare(&mut declared);
        let argument = |(handle, form)| Argument { value: self.own(handle), form };
        self.at(Location::caller(), || declared.into_iter().map(argument).collect())
    }
}

impl<'k> Lane<'k> {
    /// Its position in the thread, from 0 to 127.
    #[doc(alias = "lane_index")]
    #[track_caller]
    pub fn index(self) -> Scalar<'k> {
        Tile::new(self.k.value(Op::LaneIndex))
    }

    /// Inline PTX, which gives a scalar, a tuple or array of them, or `()`. In `template`, `$0`, `$1`
    /// and so on are the results and then the operands, each in a register. A reference or a barrier
    /// stands for its address. The simulator runs it, and the evaluator refuses it.
    #[track_caller]
    pub fn ptx<R: Carry<'k>>(self, template: &str, operands: impl Arguments<'k>) -> R {
        let Lane { k, ptx_version: version } = self;
        let arguments = k.arguments(operands);
        if arguments.iter().any(|argument| argument.form != Form::Plain) {
            k.misuse(
                "an operand of `ptx` has a layout",
                "declare it where it is passed to `custom`",
            );
        }
        let operands = arguments.iter().map(|argument| argument.value).collect();
        let mut results = Vec::new();
        R::dtypes(&mut results);
        k.results(k.push(Op::Ptx { template: template.to_owned(), operands, results, version }))
    }

    /// The same lane, for [`ptx`](Lane::ptx) that needs a later version than the target does.
    #[must_use]
    pub fn ptx_version(self, major: u32, minor: u32) -> Lane<'k> {
        Lane { ptx_version: Some((major, minor)), ..self }
    }
}

impl<'k, T: Element> Tile<'k, T> {
    /// This tile as an argument of a [custom primitive](Builder::custom). It must fill `layout`. A
    /// lane sees its own elements as a tile of one axis, in the row-major order of their positions.
    pub fn in_layout(self, layout: Layout) -> Declared<Tile<'k, T>> {
        Declared(self, Form::Registers(layout.0))
    }

    /// Returns this tile of one axis from a [custom primitive](Builder::custom), as the lane's own
    /// elements of a result of `shape` in `layout`.
    pub fn part_of(self, shape: impl AsRef<[usize]>, layout: Layout) -> Part<'k, T> {
        Part(self, (array_of::<T>(shape.as_ref()), Form::Registers(layout.0)))
    }
}

impl<'k, T: Element> Ref<'k, T> {
    /// This allocation, or one stage of it, as an argument of a [custom primitive](Builder::custom)
    /// that depends on where its bytes lie. It gives the allocation this
    /// [layout](Builder::smem_with_layout).
    #[track_caller]
    pub fn in_layout(self, layout: &dyn MemRefTransform) -> Declared<Ref<'k, T>> {
        if self.0.ty() == Type::Invalid {
            return Declared(self, Form::Plain);
        }
        match layout_steps(layout, &self.shape()) {
            Ok(steps) => Declared(self, Form::Memory(steps)),
            Err(error) => Declared(Ref::new(self.0.k.refuse(error)), Form::Plain),
        }
    }
}

macro_rules! takes {
    ($(<$($element:ident)?> $argument:ty as $seen:ty: $make:expr, |$it:ident| $parts:expr;)*) => {$(
        impl<'k, $($element: Element)?> Takes<'k> for $argument {
            type Seen = $seen;

            fn declare(self, arguments: &mut Vec<(Handle<'k>, Form)>) {
                let $it = self;
                arguments.push($parts);
            }

            fn seen(next: &mut dyn FnMut() -> Handle<'k>) -> $seen {
                $make(next())
            }
        }
    )*};
}

takes! {
    <T> Tile<'k, T> as Tile<'k, T>: Tile::new, |it| (it.handle(), Form::Plain);
    <T> Declared<Tile<'k, T>> as Tile<'k, T>: Tile::new, |it| (it.0.handle(), it.1);
    <T> Ref<'k, T> as Ref<'k, T>: Ref::new, |it| (it.0, Form::Plain);
    <T> Declared<Ref<'k, T>> as Ref<'k, T>: Ref::new, |it| (it.0.0, it.1);
    <> Barrier<'k> as Barrier<'k>: Barrier, |it| (it.0, Form::Plain);
    <> Barriers<'k> as Barriers<'k>: Barriers, |it| (it.0, Form::Plain);
}

impl<'k, T: Element> Gives<'k> for Tile<'k, T> {
    type Whole = Tile<'k, T>;

    fn declare(self, results: &mut Vec<(Handle<'k>, (Array, Form))>) {
        results.push((self.handle(), (array_of::<T>(&self.shape()), Form::Plain)));
    }
}

impl<'k, T: Element> Gives<'k> for Part<'k, T> {
    type Whole = Tile<'k, T>;

    fn declare(self, results: &mut Vec<(Handle<'k>, (Array, Form))>) {
        results.push((self.0.handle(), self.1));
    }
}

impl<'k, A: Takes<'k>, const N: usize> Takes<'k> for [A; N] {
    type Seen = [A::Seen; N];

    fn declare(self, arguments: &mut Vec<(Handle<'k>, Form)>) {
        self.into_iter().for_each(|argument| argument.declare(arguments));
    }

    fn seen(next: &mut dyn FnMut() -> Handle<'k>) -> Self::Seen {
        std::array::from_fn(|_| A::seen(next))
    }
}

impl<'k, R: Gives<'k>, const N: usize> Gives<'k> for [R; N] {
    type Whole = [R::Whole; N];

    fn declare(self, results: &mut Vec<(Handle<'k>, (Array, Form))>) {
        self.into_iter().for_each(|result| result.declare(results));
    }
}

macro_rules! tuples {
    ($(($($name:ident $position:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "one tuple is empty")]
        impl<'k, $($name: Takes<'k>),*> Takes<'k> for ($($name,)*) {
            type Seen = ($($name::Seen,)*);

            fn declare(self, arguments: &mut Vec<(Handle<'k>, Form)>) {
                $(self.$position.declare(arguments);)*
            }

            fn seen(next: &mut dyn FnMut() -> Handle<'k>) -> Self::Seen {
                ($($name::seen(next),)*)
            }
        }

        #[allow(unused_variables, reason = "one tuple is empty")]
        impl<'k, $($name: Gives<'k>),*> Gives<'k> for ($($name,)*) {
            type Whole = ($($name::Whole,)*);

            fn declare(self, results: &mut Vec<(Handle<'k>, (Array, Form))>) {
                $(self.$position.declare(results);)*
            }
        }
    )*};
}

tuples!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
tuples!((A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));
