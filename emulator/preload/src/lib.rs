//! Puts the software GPU under any program.
