//! Small kernels in PTX text, for each check, refusal and option.

mod barriers;
mod cooperative;
mod counters;
mod debugging;
mod exemptions;
mod instructions;
mod kernel;
mod map_fences;
mod numerics;
mod options;
mod pedantic;
mod products;
mod races;
mod refusals;
mod reports;
mod scopes;
mod tensor_maps;
mod timelines;
