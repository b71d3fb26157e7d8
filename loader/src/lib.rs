//! Reads AMDGPU code objects and lays out kernel arguments.
