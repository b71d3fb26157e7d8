//! Example programs for aqlrt.
