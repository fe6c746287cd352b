//! Everything before the kernel's body.

use super::VERSION;
use super::cursor::Parsed;
use super::lexer::Kind;
use super::parser::Parser;
use crate::{Access, CoreKind, Kernel, LaunchAxis, Shape, limits};
use smalti_diag::{Diagnostic, codes};

pub(super) fn access_keyword(access: Access) -> &'static str {
    match access {
        Access::In => "in",
        Access::Out => "out",
        Access::InOut => "inout",
        Access::Zeroed => "zeroed",
    }
}

impl Parser<'_> {
    pub(super) fn header(&mut self) -> Parsed {
        if self.cursor.eat_across_lines("smalti") {
            self.version()?;
        }
        self.cursor.skip_newlines();
        if !self.cursor.eat("kernel") {
            return Err(self.cursor.unexpected("`kernel`", &["kernel", "smalti"]));
        }
        let name = self.cursor.take(Kind::Word, "the kernel's name")?;
        (self.kernel.name, self.kernel.span) = (name.text.to_owned(), self.cursor.span(name));
        self.cursor.skip_newlines();
        self.cursor.expect("(")?;
        while self.cursor.more_items(")", self.kernel.params().is_empty())? {
            self.param()?;
        }
        self.settings()
    }

    fn version(&mut self) -> Parsed {
        let token = self.cursor.peek();
        let version = self.cursor.count("the format's version")?;
        if (1..=VERSION).contains(&version) {
            return Ok(());
        }
        let message =
            format!("the text is in version {version} of the format, and smalti reads {VERSION}");
        let help = if version == 0 { "write `smalti 1`" } else { "use a newer release of smalti" };
        Err(Diagnostic::error(codes::TEXT_VERSION, message)
            .at(self.cursor.span(token))
            .with_help(help))
    }

    fn param(&mut self) -> Parsed {
        let (first, all) =
            (self.cursor.peek(), [Access::In, Access::Out, Access::InOut, Access::Zeroed]);
        let is_workspace = self.cursor.eat("workspace");
        let Some(access) = all.into_iter().find(|&a| self.cursor.eat(access_keyword(a))) else {
            return Err(self
                .cursor
                .unexpected("`in`, `out`, `inout` or `zeroed`", &all.map(access_keyword)));
        };
        let name = self.cursor.take(Kind::Word, "the parameter's name").map_err(|error| {
            error.with_help("declare it as `in a: f32[8]`, and use it as `%a` in the body")
        })?;
        self.cursor.expect(":")?;
        let array = self.cursor.array()?;
        let own_span = self.cursor.span_from(first);
        let span = self.location()?.unwrap_or(own_span);
        let add = if is_workspace { Kernel::add_workspace } else { Kernel::add_param };
        let value = add(&mut self.kernel, name.text, access, array, span);
        self.names.bind(name.text, value, self.cursor.span(name));
        Ok(())
    }

    /// Each at most once, in any order.
    fn settings(&mut self) -> Parsed {
        let mut left = vec![
            "grid",
            "steps",
            "cluster",
            "threads",
            "undefined_edges",
            "devices",
            "collective_id",
            "no_entry_barrier",
            "scalar_subcores",
            "vector_subcores",
        ];
        loop {
            self.cursor.skip_newlines();
            let Some(position) = left.iter().position(|keyword| self.cursor.eat(keyword)) else {
                break;
            };
            match left.remove(position) {
                "grid" => self.kernel.grid = self.blocks("grid", Some(LaunchAxis::Grid))?,
                "steps" => {
                    self.kernel.steps = self.sizes("a number of steps", Some(LaunchAxis::Steps))?
                }
                "cluster" => self.kernel.cluster = self.blocks("cluster", None)?,
                "threads" => self.kernel.threads = self.cursor.count("the number of threads")?,
                "devices" => self.kernel.devices = self.cursor.count("the number of devices")?,
                "collective_id" => {
                    self.kernel.collective_id = Some(self.cursor.count("the barrier's number")?)
                }
                "no_entry_barrier" => self.kernel.no_entry_barrier = true,
                "scalar_subcores" => {
                    left.retain(|&other| other != "vector_subcores");
                    self.kernel.core_kind = CoreKind::ScalarSubcore
                }
                "vector_subcores" => {
                    left.retain(|&other| other != "scalar_subcores");
                    self.kernel.core_kind = CoreKind::VectorSubcore
                }
                _ => self.kernel.undefined_edges = true,
            }
        }
        if self.cursor.at("{") { Ok(()) } else { Err(self.cursor.unexpected("`{`", &left)) }
    }

    /// Counts, or with `axis` also the names of parameters.
    fn sizes(&mut self, wanted: &str, axis: Option<fn(u32) -> LaunchAxis>) -> Parsed<Shape> {
        self.cursor.expect("[")?;
        let mut sizes = Shape::new();
        while self.cursor.more_items("]", sizes.is_empty())? {
            let token = self.cursor.peek();
            let Some(axis) = axis.filter(|_| token.kind == Kind::Name) else {
                sizes.push(self.cursor.count(wanted)?);
                continue;
            };
            self.cursor.advance();
            let param = self.resolve(token);
            self.kernel.run_time_sizes.insert(axis(sizes.len() as u32), param);
            sizes.push(limits::DIMENSION);
        }
        Ok(sizes)
    }

    fn blocks(&mut self, what: &str, axis: Option<fn(u32) -> LaunchAxis>) -> Parsed<[u32; 3]> {
        let first = self.cursor.peek();
        let sizes = self.sizes("a number of blocks", axis)?;
        if !(1..=3).contains(&sizes.len()) {
            let message = format!("the {what} has {} axes", sizes.len());
            return Err(Diagnostic::error(codes::OUT_OF_RANGE, message)
                .at(self.cursor.span_from(first))
                .with_help("use from 1 to 3 axes"));
        }
        Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1)))
    }
}
