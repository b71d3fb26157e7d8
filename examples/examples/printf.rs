//! Prints from a kernel: first to stdout, then into a sink of the program's own.
#![allow(unsafe_code)]

use std::io::Read;

use aqlrt::Grid;

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let gpu = aqlrt_examples::open_gpu()?;
        let greet =
            gpu.load(include_bytes!("../kernels/greet.bundle"))?.kernel("greet")?.typed::<(f32,)>()?;
        let mut stream = gpu.stream()?;
        // SAFETY: greet touches no memory.
        unsafe { stream.launch(&greet, Grid::items(4, 4)?, (0.5,)) }?.wait()?;

        let (mut reader, writer) = std::io::pipe()?;
        gpu.set_output(writer)?;
        // SAFETY: as above.
        unsafe { stream.launch(&greet, Grid::items(1, 1)?.offset([3, 0, 0]), (1.5,)) }?.wait()?;
        // Replacing the sink closes the pipe.
        gpu.set_output(std::io::stdout())?;
        let mut text = String::new();
        reader.read_to_string(&mut text)?;
        assert_eq!(text, "work-item 3 has 4.50\n");
        println!("captured {text:?}: correct");
        Ok(())
    })
}
