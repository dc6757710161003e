//! The situations in which a process can put its allocator.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;
use std::{mem, thread};

use crate::common::{self, FULL_PROFILES, Outcome, Run, emulated, qemu_lacks};
use crate::{in_full_profiles, passes, passes_with, program};

/// Half of the default `vm.max_map_count`, and some for the program's own.
const MAPPING_LIMIT: usize = 65_530 / 2 + 2000;

#[track_caller]
fn mappings_stay_under(limit: usize, hooks: &str, line: &str, names: &[&str]) {
    for run in in_full_profiles(line) {
        let outcome = run.hooks(hooks).run();
        for name in names {
            assert!(outcome.assert_clean().value(name) < limit, "{outcome}");
        }
    }
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn very_many_blocks_stay_well_under_the_mapping_limit() {
    if qemu_lacks("the speed for millions of blocks") {
        return;
    }
    for hooks in ["map_count=65530", "map_count=65530,no_guard_markers"] {
        for line in ["limits.c hold_blocks 8 20000000", "limits.c hold_blocks 70000 100000"] {
            mappings_stay_under(MAPPING_LIMIT, hooks, line, &["live", "holed"]);
        }
    }
}

#[test]
fn guards_thin_out_when_the_budget_of_mappings_is_spent() {
    for hooks in ["map_count=1000", "map_count=1000,no_guard_markers"] {
        for line in ["limits.c hold_blocks 8 1000000", "limits.c hold_blocks 70000 4000"] {
            mappings_stay_under(700, hooks, line, &["live", "holed"]);
        }
        if !qemu_lacks("the kernel's way of placing mappings side by side") {
            mappings_stay_under(700, hooks, "limits.c churn_large_blocks 2000", &["most"]);
        }
    }
}

#[test]
fn most_of_an_address_space_limit_is_usable_by_any_size_in_turn() {
    if !qemu_lacks("RLIMIT_AS") {
        passes("limits.c limit_set_before_start");
        passes("limits.c limit_lowered_after_start");
    }
}

#[test]
fn a_39_bit_address_space_is_enough() {
    if emulated() {
        let run = program("stress.c one_thread").env("QEMU_RESERVED_VA", "16G");
        run.run().assert_clean();
    } else {
        passes("limits.c narrow_address_space");
    }
}

#[test]
fn what_a_core_dump_would_hold_follows_the_heap() {
    if !qemu_lacks("a VmSize of the guest's own") {
        passes("limits.c address_space_follows_the_heap");
    }
}

#[test]
#[ignore = "needs root, to lock all memory"]
fn mlockall_costs_what_the_heap_uses() {
    if !qemu_lacks("an mlockall of the guest alone") {
        passes("limits.c locked_memory_follows_the_heap");
        passes("limits.c locked_memory_takes_no_faults");
    }
}

#[test]
fn a_small_program_fits_the_usual_limit_on_locked_memory() {
    if !qemu_lacks("an mlockall of the guest alone") {
        for profile in ["fast", "default"] {
            program("limits.c locked_without_privilege").options(profile).run().assert_clean();
        }
    }
}

#[test]
fn what_looks_readable_is_so() {
    if !qemu_lacks("mappings of the guest's own") {
        // By itself `strict` changes to markers sooner, for the sake of `fork`.
        for options in ["fast", "default", "strict,guard_method=mprotect"] {
            program("limits.c readable_mappings_can_be_read").options(options).run().assert_clean();
        }
    }
}

#[test]
fn what_was_done_to_a_freed_large_block_does_not_reach_the_next() {
    for case in [
        "after_make_read_only",
        "after_make_inaccessible",
        "after_lock",
        "after_hide_from_children",
        "after_wipe_in_children",
        "after_install_markers",
        "realloc_of_a_split_mapping",
    ] {
        if case == "after_lock" && qemu_lacks("an mremap that refuses a partly locked range") {
            continue;
        }
        for hooks in ["", "no_guard_markers,no_dontunmap"] {
            passes_with(hooks, &format!("page_state.c {case} 200000 0"));
            passes_with(hooks, &format!("page_state.c {case} 200000 1"));
        }
    }
    passes_with("map_count=10", "page_state.c after_install_markers 200000 1");
}

#[test]
fn only_the_listed_system_calls_are_made_after_start() {
    if qemu_lacks("seccomp") {
        return;
    }
    program("sandbox.c forbidden_call").run().assert_signal(libc::SIGSYS);
    passes("sandbox.c threads");
    passes("sandbox.c forks");
    passes("sandbox.c before_the_first_call");
    passes_with("no_guard_markers,no_dontunmap,key_tls", "sandbox.c threads");
    for errno in [libc::EPERM, libc::EINVAL] {
        passes(&format!("sandbox.c before_the_first_call {errno}"));
    }
    passes(&format!("sandbox.c threads {}", libc::EPERM));
    passes_with("no_membarrier", "sandbox.c threads");
}

/// Raising the signal takes calls that the filter forbids, so either signal may end the process.
#[test]
fn a_report_gets_out_of_a_sandbox() {
    if !qemu_lacks("seccomp") {
        let outcome = program("sandbox.c double_free").run();
        assert_eq!(outcome.reports().len(), 1, "{outcome}");
        assert!(matches!(outcome.signal(), Some(libc::SIGABRT | libc::SIGSYS)), "{outcome}");
    }
}

/// The program ends with a double free, which shows that the options were read.
#[test]
fn the_first_call_may_be_any_call_at_any_time() {
    let calls = "malloc large calloc realloc reallocarray aligned_alloc memalign posix_memalign \
        valloc pvalloc free malloc_usable_size malloc_trim mallinfo2 setenv dlsym atexit \
        pthread_atfork";
    let times = ["preinit", "main", "thread", "exit"];
    for call in calls.split(' ') {
        for (time, profile) in times.iter().zip(FULL_PROFILES.iter().cycle()) {
            let run = program(&format!("first_call.c {time} {call}"));
            let outcome = run.options(&format!("{profile},on_error=log")).run();
            let reported = outcome.reports().len() == 1 && outcome.stdout.contains("armed");
            assert!(outcome.status.success() && reported, "{outcome}");
        }
    }
}

#[test]
fn a_library_that_wraps_libc_is_never_called() {
    let wrapper = common::compile_with("wrapper.c", &["-shared", "-fPIC"]);
    for run in in_full_profiles("stress.c one_thread") {
        run.also_preload(&wrapper).run().assert_clean();
    }
    let misuse = program("misuse.c double_free 100").also_preload(&wrapper);
    misuse.run().assert_report("double free");
}

#[test]
fn threads_that_end_leak_nothing_even_if_their_destructors_allocate() {
    if qemu_lacks("threads that give back all of its own memory") {
        return;
    }
    passes("threads.c short_threads 10000");
    for hooks in ["", "key_tls"] {
        passes_with(hooks, "threads.c destructors_allocate 2000");
        passes_with(hooks, "threads.c first_call_in_the_last_destructor 2000");
    }
}

#[test]
fn a_quiet_thread_costs_little() {
    passes("threads.c quiet_threads");
}

/// Runs a program with as few arenas as there can be, however large the machine is.
fn on_one_processor(run: &Run) -> Outcome {
    // Any build of the library should have every processor.
    common::library();
    let confined = || {
        // SAFETY: zero is the empty set, and the pointer is to a live one of the size given.
        unsafe {
            let mut set: libc::cpu_set_t = mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
        run.run()
    };
    thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

/// The limits are in KiB for each thread, with its share of the arenas: before the trim, and after.
#[test]
fn idle_threads_hold_little_and_malloc_trim_takes_it_back() {
    if !qemu_lacks("a resident size of the guest's own") {
        for (profile, limits) in [("fast", "350 100"), ("default", "350 100"), ("strict", "1200 140")] {
            for case in ["after_working_together", "after_working_in_turn"] {
                let run = program(&format!("idle.c {case} {limits}")).options(profile);
                on_one_processor(&run).assert_clean();
            }
        }
    }
}

#[test]
fn malloc_trim_leaves_no_page_to_a_waiting_thread() {
    if !qemu_lacks("a `mincore` of the guest's own") {
        passes("idle.c pages_of_waiting_threads");
    }
}

/// The resident size under qemu includes its translation of the code that walks a sample's stack.
fn passes_by_resident_size(line: &str) {
    for run in in_full_profiles(line) {
        let run = if qemu_lacks("a resident size of the guest's own") { run.unsampled() } else { run };
        run.run().assert_clean();
    }
}

#[test]
fn peak_memory_follows_the_largest_phase() {
    // qemu keeps a table for every page that was ever mapped, as the heap's test of its limits is.
    if !qemu_lacks("a resident size of the guest's own") {
        passes("giving_back.c phases");
    }
}

#[test]
fn malloc_trim_gives_back_what_is_free() {
    for size in [100, 3000, 1 << 20] {
        passes_by_resident_size(&format!("giving_back.c trim {size}"));
    }
}

#[test]
fn memory_falls_after_a_spike_that_leaves_survivors() {
    for size in [1000, 10_000] {
        passes(&format!("giving_back.c spike {size}"));
    }
}

#[test]
fn the_allocator_starts_no_thread_and_keeps_no_descriptor() {
    let case = "count_threads_and_descriptors";
    let on_glibc = Run::plain(common::compile("threads.c")).arg(case).run();
    for run in in_full_profiles(&format!("threads.c {case}")) {
        assert_eq!(run.run().assert_clean().stdout, on_glibc.stdout);
    }
}

/// The loader ignores `LD_PRELOAD` for such a program, so this one is linked with the library.
#[test]
#[ignore = "needs root, to give a file away"]
fn a_setuid_program_ignores_the_options() {
    const NOBODY: u32 = 65_534;
    if qemu_lacks("setuid") {
        return;
    }
    let archive = common::library().with_extension("a");
    let plain = common::compile_with("setuid.c", &[archive.to_str().unwrap()]);
    let outcome = Run::plain(&plain).options("on_error=log").run();
    assert!(outcome.status.success() && outcome.reports().len() == 1, "{outcome}");

    let privileged = common::scratch("setuid").join("program");
    // A descriptor open for writing here could leak into another test's child, and block `exec`.
    common::run_tool(Command::new("cp").arg(&plain).arg(&privileged));
    chown(&privileged, Some(NOBODY), None).unwrap();
    fs::set_permissions(&privileged, Permissions::from_mode(0o4700)).unwrap();
    let outcome = Run::plain(&privileged).options("on_error=log").run();
    fs::remove_file(privileged).unwrap();
    assert_eq!(outcome.value("secure"), 1, "is the target directory mounted nosuid?");
    outcome.assert_report("double free");
}
