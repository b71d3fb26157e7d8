//! A strict software KFD driver and AMD GPU.
