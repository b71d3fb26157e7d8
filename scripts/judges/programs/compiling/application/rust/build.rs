fn main() {
    amdgpu_device_libs_build::build();
}
