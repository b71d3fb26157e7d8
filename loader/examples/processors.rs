//! Prints the table of processors: name, machine number, generic target and features.

use aqlrt_loader::Processor;

fn main() {
    for processor in Processor::all() {
        let generic = processor.generic().map_or("-", Processor::name);
        let features: Vec<_> = processor.features().iter_names().map(|(name, _)| name).collect();
        println!("{processor:<16}{:#04x}  {generic:<16}{}", processor.machine(), features.join(" "));
    }
}
