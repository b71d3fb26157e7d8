//! The aqlrt command.
