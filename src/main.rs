use std::process::ExitCode;

// Training frees and allocates large tensors at every step; the system allocator returns each to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    spanstream::main()
}
