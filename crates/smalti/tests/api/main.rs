//! The library as a user meets it, from the builder down to the simulator and ptxas.

mod barriers;
mod copies;
mod diagnostics;
mod features;
mod host;
mod manual;
mod maths;
mod matmul;
mod ptxas;
mod random;
mod support;
mod synchronization;
mod tiles;
mod transforms;
