//! The library as a user meets it, from the builder down to the simulator and ptxas.

mod barriers;
mod blackwell;
mod checked;
mod copies;
mod copy_groups;
mod corners;
mod diagnostics;
mod features;
mod host;
mod library;
mod manual;
mod maths;
mod matmul;
mod overlap;
mod protocols;
mod ptxas;
mod random;
mod shortcuts;
mod support;
mod synchronization;
mod targets;
mod tiles;
mod tpu;
mod traffic;
mod transforms;
mod user_cases;
