//! A protocol as a kernel.

use super::plan::{Action, INPUT_BYTES, Parcel, Protocol, ROW_BYTES, Step};

impl Protocol {
    pub fn text(&self) -> String {
        let (threads, rows) = (self.threads, self.rows().count() + 1);
        let mut lines = vec![format!(
            "kernel protocol(in x: u8[{INPUT_BYTES}], in nothing: i32, zeroed y: u8[{rows}, {ROW_BYTES}]) \
             threads {threads} {{\n%thread = thread_index\n%zero = load %nothing"
        )];
        for (index, barrier) in self.barriers.iter().enumerate() {
            let arrivals = barrier.arrivals;
            lines.push(match index % 2 {
                0 => format!("%b{index} = barrier arrivals {arrivals}"),
                _ => format!(
                    "%row{index} = barriers 3 arrivals {arrivals}\n\
                     %at{index} = add %zero, 2\n\
                     %b{index} = slice %row{index}[%at{index}]"
                ),
            });
        }
        for (index, parcel) in self.parcels.iter().enumerate() {
            lines.push(format!("%s{index} = smem u8[{}]", parcel.len()));
        }
        let (mut bodies, mut row) = (vec![String::new(); threads], 0);
        for (at, step) in self.steps.iter().enumerate() {
            let action = self.action(at, step, &mut row);
            bodies[step.thread] += &match step.warp {
                None => format!("{action}\n"),
                Some(warp) => format!(
                    "warp_map %warp {{\n%chosen = eq %warp, {warp}\nif %chosen {{\n{action}\n}}\n}}\n"
                ),
            };
        }
        for (thread, body) in bodies.iter().enumerate() {
            lines.push(format!("%is{thread} = eq %thread, {thread}\nif %is{thread} {{\n{body}}}"));
        }
        lines.join("\n") + "\n}\n"
    }

    fn action(&self, at: usize, step: &Step, row: &mut usize) -> String {
        let barrier = format!("%b{}", step.barrier);
        let source = |&parcel: &Parcel| {
            format!("%x[{}:{}]", self.parcels[parcel].start, self.parcels[parcel].end)
        };
        let with_count = |name: &str, bytes: usize| match self.hides_counts {
            true => format!("%n{at} = add %zero, {bytes}\n{name} {barrier}, %n{at}"),
            false => format!("{name} {barrier}, {bytes}"),
        };
        match &step.action {
            Action::Store(parcel) => {
                format!("%t{at} = load {}\nstore %s{parcel}, %t{at}", source(parcel))
            }
            Action::Arrive => format!("arrive {barrier}"),
            Action::Expect(bytes) => with_count("arrive_expect_tx", *bytes),
            Action::Complete(bytes) => with_count("complete_tx", *bytes),
            Action::Copy(parcel) => format!("copy_async {}, %s{parcel}, {barrier}", source(parcel)),
            Action::CopyBytes(parcel) => {
                format!("copy_async_tx {}, %s{parcel}, {barrier}", source(parcel))
            }
            Action::Wait(parcels) => {
                let mut text = format!("wait {barrier}");
                for &parcel in parcels {
                    let size = self.parcels[parcel].len();
                    text +=
                        &format!("\n%r{row} = load %s{parcel}\nstore %y[{row}, 0:{size}], %r{row}");
                    *row += 1;
                }
                text
            }
        }
    }
}
