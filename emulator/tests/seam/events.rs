//! The event page, and sleeping on events.

use kfd_sys::Errno;
use kfd_sys::ioctl::*;

use crate::client::*;

fn entry(event_id: u32, age: u64) -> kfd_event_data {
    let mut entry = kfd_event_data { event_id, ..Default::default() };
    entry.set_last_event_age(age);
    entry
}

#[test]
fn the_event_page_is_given_once_and_never_freed() {
    let client = Client::bound("gfx1100");
    let give = |page: Buffer| {
        client.kfd.create_event(KFD_IOC_EVENT_SIGNAL, page.handle).map_err(|error| error.errno)
    };
    assert_eq!(give(client.buffer(0x8000, SHARED)), Err(Errno::EINVAL));
    assert_eq!(give(client.buffer(0x4000, GTT)), Err(Errno::EINVAL));
    let page = client.buffer(0x8000, GTT);
    assert_eq!(give(page).unwrap().event_slot_index, 1);
    assert_eq!(page.read::<u64>(0x7FF8), u64::MAX);
    assert_eq!(give(page), Err(Errno::EINVAL));
    assert_eq!(unsafe { client.kfd.free(page.handle) }.unwrap_err().errno, Errno::EPERM);
}

#[test]
fn an_early_signal_event_makes_the_driver_use_a_page_of_its_own() {
    let client = Client::bound("gfx1100");
    assert_eq!(
        std::iter::repeat_with(|| client.kfd.create_event(KFD_IOC_EVENT_SIGNAL, 0))
            .map_while(Result::ok)
            .count(),
        255
    );
    let late = client.kfd.create_event(KFD_IOC_EVENT_MEMORY, client.buffer(0x8000, GTT).handle);
    assert_eq!(late.unwrap_err().errno, Errno::EINVAL);
}

#[test]
fn there_are_4095_signal_events() {
    let client = Client::new("gfx1100");
    assert!((1..=4095).all(|id| client.event() == id));
    assert_eq!(client.kfd.create_event(KFD_IOC_EVENT_SIGNAL, 0).unwrap_err().errno, Errno::ENOSPC);
    client.call(kfd_ioctl_destroy_event_args { event_id: 77, pad: 0 }).unwrap();
    assert_eq!((client.event(), client.fault_event), (77, 1 << 30));
}

#[test]
fn unknown_and_unsuitable_events_are_refused() {
    let client = Client::new("gfx1100");
    assert_eq!(client.kfd.wait_any(&mut [entry(9, 0)], 0).unwrap_err().errno, Errno::EINVAL);
    assert_eq!(client.kfd.set_event(9).unwrap_err().errno, Errno::EINVAL);
    assert_eq!(client.kfd.set_event(client.fault_event).unwrap_err().errno, Errno::EINVAL);
    assert_eq!(client.call(kfd_ioctl_destroy_event_args { event_id: 9, pad: 0 }), Err(Errno::EINVAL));
}

#[test]
fn an_event_with_no_sleeper_stays_set_for_one_waiter() {
    let client = Client::new("gfx1100");
    let event_id = client.event();
    assert!(client.poll(event_id, 1).is_none(), "a timeout is no error");
    client.kfd.set_event(event_id).unwrap();
    assert!(client.poll(event_id, 1).is_some() && client.poll(event_id, 0).is_none());
    assert_eq!(client.machine.counters().wake_ups, 1);
    client.kfd.set_event(event_id).unwrap();
    client.call(kfd_ioctl_reset_event_args { event_id, pad: 0 }).unwrap();
    assert!(client.poll(event_id, 0).is_none());
}

#[test]
fn an_age_shows_a_firing_that_another_waiter_took() {
    for (list, expected) in [("gfx1100,driver=1.14", (true, 2)), ("gfx1100,driver=1.13", (false, 1))] {
        let client = Client::new(list);
        let mut entries = [entry(client.event(), 1)];
        client.kfd.set_event(entries[0].event_id).unwrap();
        client.await_event(entries[0].event_id);
        assert_eq!((client.kfd.wait_any(&mut entries, 0).unwrap(), entries[0].last_event_age()), expected);
        assert!(!client.kfd.wait_any(&mut entries, 0).unwrap());
    }
}

#[test]
fn a_wait_for_all_needs_every_event() {
    let client = Client::new("gfx1100");
    let mut entries = [entry(client.event(), 1), entry(client.event(), 1)];
    let events_ptr = entries.as_mut_ptr() as u64;
    let args =
        kfd_ioctl_wait_events_args { events_ptr, num_events: 2, wait_for_all: 1, ..Default::default() };
    for (event, result) in [(1, KFD_IOC_WAIT_RESULT_TIMEOUT), (2, KFD_IOC_WAIT_RESULT_COMPLETE)] {
        client.kfd.set_event(event).unwrap();
        assert_eq!(client.call(args).unwrap().wait_result, result);
    }
}

#[test]
fn destroying_an_event_fails_its_sleeper() {
    let client = Client::new("gfx1100");
    let (kfd, event_id) = (&client.kfd, client.event());
    // The sleeper may be too late, and then finds no event at all.
    wait_until(|| {
        std::thread::scope(|scope| {
            let sleeper =
                scope.spawn(|| kfd.wait_any(&mut [entry(event_id, 0)], WAIT_FOREVER).unwrap_err().errno);
            pause();
            client.call(kfd_ioctl_destroy_event_args { event_id, pad: 0 }).unwrap();
            let errno = sleeper.join().unwrap();
            assert_eq!(client.event(), event_id);
            errno == Errno::EIO
        })
    });
}
