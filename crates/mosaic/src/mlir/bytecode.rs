//! Reads version 0 of MLIR's bytecode, which is what Mosaic's own custom call holds. Python writes
//! it seven times as fast as text. Later versions encode each operation's properties its own way.
//!
//! Sections hold tables of strings, operation names, attributes and types, and then the operations,
//! which refer to them by number.

use super::syntax::{Parser, dense_elements, little_endian};
use super::{
    Attribute, Attributes, Files, Float, Module, Op, Region, Result, Type, ValueId, deeper, define,
    malformed, several_blocks, sign_extended,
};
use smalti_diag::{Diagnostic, Source, Span};
use std::rc::Rc;

pub(super) const MAGIC: &[u8] = b"ML\xefR";

pub(super) fn read(name: &str, bytes: &[u8]) -> Result<Module> {
    let mut file = Bytes(bytes);
    if let version @ 1.. = file.number()? {
        return Err(malformed(format!("{name} has version {version} of MLIR's bytecode, not 0")));
    }
    let producer = file.0.iter().position(|&byte| byte == 0).ok_or_else(damaged)?;
    file.take(producer + 1)?;
    let mut sections = [Bytes(&[]); 8];
    while !file.0.is_empty() {
        let (id, length) = (file.take(1)?[0], file.index()?);
        *sections.get_mut(usize::from(id)).ok_or_else(damaged)? = Bytes(file.take(length)?);
    }
    let [strings, dialects, data, offsets, mut ops, ..] = sections;
    let strings = string_table(strings)?;
    let names = operation_names(dialects, &strings)?;
    let tables = Tables::new(strings, offsets, data)?;
    let mut reader = Reader { tables, names, scope: Vec::new(), base: 0, types: Vec::new() };
    let mut root = reader.block(&mut ops, &mut 0, 0)?.ops.pop().ok_or_else(damaged)?;
    if reader.tables.files.0.is_empty() {
        root.span = Some(Source::new(name, "").span(1, 0, 0));
    }
    Ok(Module { root, types: reader.types })
}

fn damaged() -> Diagnostic {
    malformed("the module's bytecode is cut short or damaged")
}

fn pick<T: Clone>(table: &[T], index: usize) -> Result<T> {
    table.get(index).cloned().ok_or_else(damaged)
}

#[derive(Clone, Copy)]
struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(damaged)
    }

    /// The first byte's trailing zeros count the bytes that follow it.
    fn number(&mut self) -> Result<u64> {
        let first = self.take(1)?[0];
        let more = first.trailing_zeros();
        let rest = smalti_tensor::number::read_raw(self.take(more as usize)?);
        Ok(if more == 8 { rest } else { (rest << 8 | u64::from(first)) >> (more + 1) })
    }

    fn index(&mut self) -> Result<usize> {
        self.number().map(|it| it as usize)
    }

    /// A number whose lowest bit is a flag.
    fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|it| (it >> 1, it & 1 == 1))
    }

    fn signed(&mut self) -> Result<i64> {
        self.number().map(|it| (it >> 1) as i64 ^ -((it & 1) as i64))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn blob(&mut self) -> Result<&'a [u8]> {
        let length = self.index()?;
        self.take(length)
    }
}

fn text_of(bytes: &[u8]) -> Rc<str> {
    String::from_utf8_lossy(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into()
}

fn string_table(mut bytes: Bytes) -> Result<Vec<Rc<str>>> {
    let lengths = bytes.list(Bytes::index)?;
    lengths.into_iter().rev().map(|length| bytes.take(length).map(text_of)).collect()
}

fn operation_names(mut bytes: Bytes, strings: &[Rc<str>]) -> Result<Vec<Rc<str>>> {
    let string = |bytes: &mut Bytes| {
        pick(strings, bytes.index()?)
            .and_then(|it| if it.len() > 256 { Err(damaged()) } else { Ok(it) })
    };
    let (dialects, mut names) = (bytes.list(string)?, Vec::new());
    while !bytes.0.is_empty() {
        let dialect = pick(&dialects, bytes.index()?)?;
        names.extend(bytes.list(string)?.iter().map(|name| format!("{dialect}.{name}").into()));
    }
    Ok(names)
}

/// Attributes, and then types. Each is decoded when it is first needed.
struct Tables<'a> {
    strings: Vec<Rc<str>>,
    /// An entry's bytes, and whether they are a builtin encoding and not text.
    entries: Vec<(Bytes<'a>, bool)>,
    decoded: Vec<Option<Attribute>>,
    first_type: usize,
    depth: usize,
    files: Files,
}

impl<'a> Tables<'a> {
    fn new(strings: Vec<Rc<str>>, mut offsets: Bytes, mut data: Bytes<'a>) -> Result<Tables<'a>> {
        let (first_type, _, mut entries) = (offsets.index()?, offsets.index()?, Vec::new());
        while !offsets.0.is_empty() {
            // The builtin dialect comes first. Another's own encoding is no text either.
            let is_builtin = offsets.index()? == 0;
            for (length, is_encoded) in offsets.list(Bytes::flagged)? {
                let bytes = data.take(length)?;
                let is_opaque = is_encoded && !is_builtin;
                entries.push((
                    Bytes(if is_opaque { b"unknown" } else { bytes }),
                    is_encoded && is_builtin,
                ));
            }
        }
        let decoded = vec![None; entries.len()];
        Ok(Tables { strings, entries, decoded, first_type, depth: 0, files: Files::default() })
    }

    fn entry(&mut self, index: usize) -> Result<Attribute> {
        if let Some(known) = pick(&self.decoded, index)? {
            return Ok(known);
        }
        let (mut bytes, is_encoded) = self.entries[index];
        self.depth = deeper(self.depth)?;
        let value = match (is_encoded, index >= self.first_type) {
            (true, true) => Attribute::Type(self.builtin_type(&mut bytes)?),
            (true, false) => self.builtin_attribute(&mut bytes)?,
            (false, _) => Parser::new(&text_of(bytes.0)).attribute()?,
        };
        self.depth -= 1;
        Ok(self.decoded[index].insert(value).clone())
    }

    fn attribute(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        self.entry(bytes.index()?)
    }

    fn ty(&mut self, bytes: &mut Bytes) -> Result<Type> {
        match self.entry(self.first_type.saturating_add(bytes.index()?))? {
            Attribute::Type(ty) => Ok(ty),
            _ => Err(damaged()),
        }
    }

    fn string(&mut self, bytes: &mut Bytes) -> Result<Rc<str>> {
        if let Attribute::String(text) = self.attribute(bytes)? { Ok(text) } else { Err(damaged()) }
    }

    fn location(&mut self, bytes: &mut Bytes) -> Result<Option<Span>> {
        Ok(if let Attribute::Location(span) = self.attribute(bytes)? { span } else { None })
    }

    fn builtin_attribute(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        Ok(match bytes.number()? {
            0 => Attribute::List(bytes.list(|it| self.attribute(it))?.into()),
            1 => {
                let entries = bytes.list(|it| Ok((self.string(it)?, self.attribute(it)?)))?;
                Attribute::Dictionary(entries.into())
            }
            2 | 3 => Attribute::String(pick(&self.strings, bytes.index()?)?),
            // A symbol.
            4 => self.attribute(bytes)?,
            6 => Attribute::Type(self.ty(bytes)?),
            // An integer, or a float.
            8 | 9 => match self.ty(bytes)?.bits() {
                Ok(bits @ ..=8) => Attribute::Number(sign_extended(bytes.take(1)?[0].into(), bits)),
                Ok(bits @ ..=64) => Attribute::Number(sign_extended(bytes.signed()?, bits)),
                _ => Attribute::Other,
            },
            // A call site, whose callee comes first.
            10 => Attribute::Location(match self.location(bytes)? {
                None => self.location(bytes)?,
                callee => callee,
            }),
            // A file with a line, or with a range.
            kind @ (11 | 22) => {
                let file = self.string(bytes)?;
                let line = if kind == 11 || bytes.number()? > 0 { bytes.number()? } else { 0 };
                Attribute::Location(self.files.span(&file, line))
            }
            // Fused locations.
            12 | 13 => Attribute::Location(
                bytes.list(|it| self.location(it))?.into_iter().flatten().next(),
            ),
            // A named location.
            14 => Attribute::Location(bytes.number().and_then(|_| self.location(bytes))?),
            // A dense array.
            17 => match (self.ty(bytes)?.bits()?, bytes.number()?) {
                (bits @ ..=64, _) => Attribute::Numbers(little_endian(bytes.blob()?, bits)),
                _ => Attribute::Other,
            },
            18 => dense_elements(&self.ty(bytes)?, bytes.blob()?),
            // An affine map, whose kind is in the two lowest bits.
            23 if bytes.number()? % 4 == 0 => Attribute::IdentityMap,
            // A strided layout, whose offset comes first.
            25 => {
                Attribute::Strided(bytes.signed().and_then(|_| bytes.list(Bytes::signed))?.into())
            }
            _ => Attribute::Other,
        })
    }

    fn builtin_type(&mut self, bytes: &mut Bytes) -> Result<Type> {
        let float = match bytes.number()? {
            0 => return Ok(Type::Int((bytes.number()? >> 2) as u32)),
            1 => return Ok(Type::Int(64)),
            kind @ (10 | 11) => {
                let space = if kind == 11 { Some(self.attribute(bytes)?) } else { None };
                let (shape, element) = (bytes.list(Bytes::signed)?, self.ty(bytes)?);
                return Ok(Type::memref(shape, element, &self.attribute(bytes)?, space.as_ref()));
            }
            19 => {
                return Ok(Type::Vector(bytes.list(Bytes::signed)?.into(), self.ty(bytes)?.into()));
            }
            3 => "bf16",
            4 => "f16",
            5 => "f32",
            6 => "f64",
            21 => "tf32",
            22 => "f8E5M2",
            23 => "f8E4M3",
            24 => "f8E4M3FN",
            25 => "f8E5M2FNUZ",
            26 => "f8E4M3FNUZ",
            27 => "f8E4M3B11FNUZ",
            28 => "f8E3M4",
            29 => "f4E2M1FN",
            30 => "f6E2M3FN",
            31 => "f6E3M2FN",
            32 => "f8E8M0FNU",
            _ => "",
        };
        Ok(Float::named(float).map_or(Type::Other("another builtin type".into()), Type::Float))
    }
}

struct Reader<'a> {
    tables: Tables<'a>,
    names: Vec<Rc<str>>,
    /// The values of the open regions. Each region reserves places for all its own as it opens.
    scope: Vec<Option<ValueId>>,
    /// Where numbers count from, in the innermost region that sees nothing outside it.
    base: usize,
    types: Vec<Type>,
}

impl Reader<'_> {
    const HAS_ATTRIBUTES: u8 = 1;
    const HAS_RESULTS: u8 = 2;
    const HAS_OPERANDS: u8 = 4;
    const HAS_SUCCESSORS: u8 = 8;
    const HAS_REGIONS: u8 = 16;

    fn region(&mut self, bytes: &mut Bytes, depth: usize) -> Result<Region> {
        match bytes.number()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => return Err(several_blocks()),
        }
        let (outer, count) = (self.scope.len(), bytes.index()?);
        if count > bytes.0.len().min(super::MAX_VALUES) {
            return Err(damaged());
        }
        self.scope.resize(outer + count, None);
        let region = self.block(bytes, &mut { outer }, deeper(depth)?);
        self.scope.truncate(outer);
        region
    }

    /// `next` is the first place in `scope` that the block hasn't filled.
    fn block(&mut self, bytes: &mut Bytes, next: &mut usize, depth: usize) -> Result<Region> {
        let (count, has_arguments) = bytes.flagged()?;
        let argument = |it: &mut Bytes| self.tables.ty(it).and_then(|ty| it.number().map(|_| ty));
        let types = if has_arguments { bytes.list(argument)? } else { Vec::new() };
        let arguments = define(&mut self.types, types)?;
        self.reveal(arguments.clone(), next)?;
        let ops = (0..count).map(|_| self.op(bytes, next, depth)).collect::<Result<_>>()?;
        Ok(Region { arguments, ops })
    }

    fn reveal(&mut self, values: std::ops::Range<ValueId>, next: &mut usize) -> Result<()> {
        for value in values {
            *self.scope.get_mut(*next).ok_or_else(damaged)? = Some(value);
            *next += 1;
        }
        Ok(())
    }

    fn op(&mut self, bytes: &mut Bytes, next: &mut usize, depth: usize) -> Result<Op> {
        let (name, parts) = (pick(&self.names, bytes.index()?)?, bytes.take(1)?[0]);
        let has = |part: u8| parts & part != 0;
        let span = self.tables.location(bytes)?;
        let attributes = match has(Self::HAS_ATTRIBUTES).then(|| self.tables.attribute(bytes)) {
            Some(Ok(Attribute::Dictionary(entries))) => entries,
            Some(other) => return other.and(Err(damaged())),
            None => Attributes::default(),
        };
        let (mut types, mut operands, mut regions) = (Vec::new(), Vec::new(), Vec::new());
        if has(Self::HAS_RESULTS) {
            types = bytes.list(|it| self.tables.ty(it))?;
        }
        if has(Self::HAS_OPERANDS) {
            let scope = &self.scope[self.base..];
            operands = bytes.list(|it| pick(scope, it.index()?)?.ok_or_else(damaged))?;
        }
        if has(Self::HAS_SUCCESSORS) {
            return Err(several_blocks());
        }
        if has(Self::HAS_REGIONS) {
            let (count, is_isolated) = bytes.flagged()?;
            let inner = if is_isolated { self.scope.len() } else { self.base };
            let outer = std::mem::replace(&mut self.base, inner);
            regions = (0..count).map(|_| self.region(bytes, depth)).collect::<Result<_>>()?;
            self.base = outer;
        }
        let results = define(&mut self.types, types)?;
        self.reveal(results.clone(), next)?;
        Ok(Op { name, operands, results, attributes, regions, span })
    }
}
