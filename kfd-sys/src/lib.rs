//! The ABI of Linux's KFD driver and of AMD GPU firmware.
