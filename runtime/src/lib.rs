//! An HSA-compatible runtime for AMD GPUs, straight on the KFD driver.
