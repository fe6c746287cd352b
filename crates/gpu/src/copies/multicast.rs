//! The blocks of a multicast share out its boxes, so they must all cut it the same way, even if each
//! starts it with another operation.

use super::{Method, Planner};
use crate::fallback::Obstacle;
use rustc_hash::FxHashMap;
use smalti_ir::analysis::root_of;
use smalti_ir::{Inst, Op, Sharing};

impl Planner<'_> {
    /// Where operations that may be one multicast are cut differently, each block copies all of it.
    pub(super) fn reconcile_multicasts(&mut self) {
        let kernel = self.kernel;
        let kin = |inst| match kernel.op(inst) {
            &Op::CopyIn {
                source,
                target,
                barrier,
                sharing: Some(Sharing { ref axes, partition: None, .. }),
                ..
            } => {
                let roots = [source, target, barrier].map(|it| root_of(kernel, it));
                Some((inst, (roots, axes, kernel.array(target).elements())))
            }
            _ => None,
        };
        let multicasts: Vec<_> = kernel.walk().filter_map(kin).collect();
        let mut families: FxHashMap<_, (Inst, bool)> = FxHashMap::default();
        for &(inst, family) in &multicasts {
            let (first, agrees) = families.entry(family).or_insert((inst, true));
            *agrees &= *first == inst || self.are_cut_alike(*first, inst);
        }
        for (inst, _) in multicasts.into_iter().filter(|(_, family)| !families[family].1) {
            if let Some(Method::Tma { multicast: multicast @ true, .. }) =
                self.copies.methods.get_mut(&inst)
            {
                *multicast = false;
                let obstacle = Obstacle {
                    cause:
                        "another block may start it with an operation that is cut into other boxes"
                            .to_owned(),
                    fix: "start it with the same operation in every block".to_owned(),
                };
                self.fall_back(inst, obstacle, "a whole copy in each block");
            }
        }
    }

    fn are_cut_alike(&self, first: Inst, second: Inst) -> bool {
        let cut = |inst| match self.copies.method(inst) {
            Some(Method::Tma { map, copy, .. }) => Some((map, &copy.boxes)),
            _ => None,
        };
        cut(first) == cut(second)
    }
}
