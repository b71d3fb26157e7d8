//! The software GPU's shader core: runs AMDGPU machine code.
