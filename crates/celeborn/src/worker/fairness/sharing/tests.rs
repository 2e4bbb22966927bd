//! The decisions, judged by what they do to a model of a worker and its clients. The model has its
//! own clock, so every run is the same.

use std::collections::VecDeque;

use super::super::queue::is_released;
use super::*;

/// All times are in steps of a tenth of a millisecond.
const SECOND: u64 = 10_000;
const TICK: u64 = SECOND / 100;
const PERIOD: u64 = SECOND / 4;
const PUSH_BYTES: u64 = 64 << 10;
/// In pushes: what a shuffle collects before it is written, and the most that waits for a disk.
const RUN: u64 = 800;
const BACKLOG: u64 = 1280;
/// After so many pushes the runtime makes a connection yield.
const LONGEST_TURN: u32 = 40;
const UNLIMITED: f64 = 1e6;

/// Speeds are in pushes a second.
#[derive(Clone, Copy)]
struct Machine {
    threads: usize,
    thread: f64,
    link: f64,
    disks: [f64; 2],
    replica: Option<f64>,
}

const FAST: Machine = Machine {
    threads: 2,
    thread: UNLIMITED,
    link: UNLIMITED,
    disks: [UNLIMITED; 2],
    replica: None,
};
#[rustfmt::skip]
const BOTTLENECKS: [(&str, Machine); 5] = [
    ("thread", Machine { thread: 2000.0, ..FAST }),
    ("link", Machine { link: 4000.0, ..FAST }),
    ("disk", Machine { thread: 10_000.0, disks: [2000.0; 2], ..FAST }),
    ("fast disk", Machine { thread: 20_000.0, disks: [16_000.0; 2], ..FAST }),
    ("replica", Machine { replica: Some(4000.0), ..FAST }),
];

#[derive(Clone, Copy)]
struct Load {
    connections: usize,
    window: u32,
    /// From a reply to the next push.
    pause: u64,
    /// Of each connection's own link.
    link: f64,
    disk: usize,
}

const CROWD: Load = Load {
    connections: 200,
    window: CLIENT_WINDOW,
    pause: 5,
    link: UNLIMITED,
    disk: 0,
};
const PAIR: Load = Load {
    connections: 2,
    ..CROWD
};
/// One push every 20 ms.
const SLOW: Load = Load {
    connections: 1,
    window: 1,
    pause: SECOND / 50,
    ..CROWD
};

struct Client {
    user: usize,
    connection: Connection,
    unsent: u32,
    /// Of the push that is on the link.
    sent: f64,
    unread: u32,
    turn: u32,
    is_ready: bool,
    is_paused: bool,
}

struct User {
    load: Load,
    share: Arc<Share>,
    run: u64,
    stored: u64,
}

struct Model {
    machine: Machine,
    sharing: Sharing,
    users: Vec<User>,
    clients: Vec<Client>,
    now: u64,
    /// For each thread: its queue, who has the turn, and the pushes that it has time for.
    threads: Vec<(VecDeque<usize>, Option<usize>, f64)>,
    backlogs: [f64; 2],
    paused: [VecDeque<usize>; 2],
    forwards: VecDeque<(usize, Destinations, ReplicaWait)>,
    replica_time: f64,
    /// By user and thread.
    held: BTreeMap<(usize, usize), VecDeque<(usize, ReplyPermit)>>,
    next_pushes: BTreeMap<u64, Vec<usize>>,
}

impl Model {
    fn new(machine: Machine) -> Self {
        Self {
            machine,
            sharing: Sharing::new(machine.threads),
            users: Vec::new(),
            clients: Vec::new(),
            now: 0,
            threads: vec![Default::default(); machine.threads],
            backlogs: [0.0; 2],
            paused: Default::default(),
            forwards: VecDeque::new(),
            replica_time: 0.0,
            held: BTreeMap::new(),
            next_pushes: BTreeMap::new(),
        }
    }

    fn join(&mut self, load: Load) {
        let user = self.users.len();
        for _ in 0..load.connections {
            let thread = self.clients.len() % self.machine.threads;
            self.clients.push(Client {
                user,
                connection: self.sharing.connection_on(thread),
                unsent: load.window,
                sent: 0.0,
                unread: 0,
                turn: 0,
                is_ready: false,
                is_paused: false,
            });
        }
        self.users.push(User {
            load,
            share: self.sharing.share(["", &user.to_string(), ""]),
            run: 0,
            stored: 0,
        });
    }

    /// Returns each user's pushes a second.
    fn run(&mut self, seconds: u64) -> Vec<f64> {
        let stored = |model: &Self| Vec::from_iter(model.users.iter().map(|user| user.stored));
        let before = stored(self);
        for _ in 0..seconds * SECOND / PERIOD {
            let began: u64 = stored(self).iter().sum();
            (0..PERIOD).for_each(|_| self.step());
            let pushes = stored(self).iter().sum::<u64>() - began;
            self.sharing
                .end_period((pushes * PUSH_BYTES * SECOND / PERIOD) as f64);
        }
        let rate = |(after, before): (u64, u64)| (after - before) as f64 / seconds as f64;
        stored(self).into_iter().zip(before).map(rate).collect()
    }

    fn step(&mut self) {
        self.now += 1;
        for client in self.next_pushes.remove(&self.now).unwrap_or_default() {
            self.clients[client].unsent += 1;
        }
        if self.now.is_multiple_of(5) {
            self.transmit(5.0 / SECOND as f64);
        }
        self.write();
        (0..self.threads.len()).for_each(|thread| self.serve(thread));
        self.replicate();
        if self.now.is_multiple_of(TICK) {
            self.sharing.tick(self.now.is_multiple_of(PERIOD));
        }
        let mut released = Vec::new();
        for held in self.held.values_mut() {
            while let Some((client, _)) = held.pop_front_if(|(_, ticket)| is_released(ticket)) {
                released.push(client);
            }
        }
        (released.into_iter()).for_each(|client| self.reply(client, None));
    }

    /// The link is shared equally by the connections that have something to send.
    fn transmit(&mut self, seconds: f64) {
        let senders =
            Vec::from_iter((0..self.clients.len()).filter(|&at| self.clients[at].unsent > 0));
        let speed = self.machine.link / senders.len() as f64;
        for number in senders {
            let client = &mut self.clients[number];
            let began = client.sent == 0.0;
            client.sent += speed.min(self.users[client.user].load.link) * seconds;
            let whole = client.unsent.min(client.sent as u32);
            (client.unsent, client.unread) = (client.unsent - whole, client.unread + whole);
            client.sent = if client.unsent == 0 {
                0.0
            } else {
                client.sent.fract()
            };
            if (began || whole > 0) && !client.is_paused {
                self.wake(number);
            }
        }
    }

    fn wake(&mut self, number: usize) {
        let client = &mut self.clients[number];
        if !std::mem::replace(&mut client.is_ready, true) {
            client.connection.waker().wake();
            self.threads[client.connection.thread_number()]
                .0
                .push_back(number);
        }
    }

    fn write(&mut self) {
        for disk in 0..2 {
            let written = self.machine.disks[disk] / SECOND as f64;
            self.backlogs[disk] = (self.backlogs[disk] - written).max(0.0);
            while self.backlogs[disk] < BACKLOG as f64
                && let Some(client) = self.paused[disk].pop_front()
            {
                self.clients[client].is_paused = false;
                self.wake(client);
            }
        }
    }

    fn serve(&mut self, thread: usize) {
        let time = &mut self.threads[thread].2;
        *time = time.min(1.0) + self.machine.thread / SECOND as f64;
        while self.threads[thread].2 >= 1.0 {
            let (queue, turn, _) = &mut self.threads[thread];
            let begin = |&number: &usize| self.clients[number].connection.begin_turn();
            let Some(number) = turn.take().or_else(|| queue.pop_front().inspect(begin)) else {
                return;
            };
            let client = &mut self.clients[number];
            let User { load, share, .. } = &self.users[client.user];
            client.turn += 1;
            let wait = if client.unread > 0 && client.turn <= LONGEST_TURN {
                client.connection.work_for(share);
                share.note_destinations(Destinations::new([load.disk], false));
                if self.backlogs[load.disk] < BACKLOG as f64 {
                    self.threads[thread].1 = Some(number);
                    self.threads[thread].2 -= 1.0;
                    self.store(number);
                    continue;
                }
                client.is_paused = true;
                self.paused[load.disk].push_back(number);
                Wait::Memory
            } else if client.sent > 0.0 {
                Wait::Network
            } else {
                Wait::Nothing
            };
            (client.is_ready, client.turn) = (false, 0);
            client.connection.expect(wait);
            client.connection.end_turn();
            if client.unread > 0 && !client.is_paused {
                self.wake(number);
            }
        }
    }

    fn store(&mut self, number: usize) {
        let client = &mut self.clients[number];
        let user = &mut self.users[client.user];
        let backlog = &mut self.backlogs[user.load.disk];
        client.unread -= 1;
        user.run = (user.run + 1) % RUN;
        *backlog += if user.run == 0 { RUN as f64 } else { 0.0 };
        let backed_up = (*backlog >= 0.75 * BACKLOG as f64).then_some(user.load.disk);
        let backed_up = Destinations::new(backed_up, false);
        match self.machine.replica {
            Some(_) => (self.forwards).push_back((number, backed_up, user.share.forward())),
            None => self.answer(number, backed_up),
        }
    }

    fn replicate(&mut self) {
        let speed = self.machine.replica.unwrap_or_default();
        self.replica_time = self.replica_time.min(1.0) + speed / SECOND as f64;
        while self.replica_time >= 1.0
            && let Some((client, backed_up, _)) = self.forwards.pop_front()
        {
            self.replica_time -= 1.0;
            self.answer(client, backed_up);
        }
    }

    fn answer(&mut self, number: usize, backed_up: Destinations) {
        let Client {
            user, connection, ..
        } = &self.clients[number];
        let User { share, stored, .. } = &mut self.users[*user];
        *stored += 1;
        let ticket = (self.sharing).note_push(connection, share, PUSH_BYTES, backed_up);
        self.reply(number, ticket);
    }

    fn reply(&mut self, number: usize, ticket: Option<ReplyPermit>) {
        let Client {
            user, connection, ..
        } = &self.clients[number];
        if let Some(ticket) = ticket {
            let held = self.held.entry((*user, connection.thread_number()));
            return held.or_default().push_back((number, ticket));
        }
        let due = self.now + self.users[*user].load.pause;
        self.next_pushes.entry(due).or_default().push(number);
    }
}

/// The rate of `first` by itself, and the rates of all once the `others` have joined and settled.
fn alone_and_together(machine: Machine, first: Load, others: &[Load]) -> (f64, Vec<f64>) {
    let mut model = Model::new(machine);
    model.join(first);
    model.run(2);
    let alone = model.run(4)[0];
    assert!(model.held.is_empty(), "a lone user's replies were held");
    others.iter().for_each(|&load| model.join(load));
    model.run(8);
    let rates = model.run(8);
    // Shown when a test fails.
    println!("{alone:.0} alone, {rates:.0?} together");
    (alone, rates)
}

#[test]
fn two_connections_get_as_much_as_two_hundred_whatever_is_saturated() {
    for (bottleneck, machine) in BOTTLENECKS {
        let (alone, rates) = alone_and_together(machine, CROWD, &[PAIR]);
        let total = rates[0] + rates[1];
        assert!((0.45..0.55).contains(&(rates[1] / total)), "{bottleneck}");
        assert!(total > 0.95 * alone, "{bottleneck}");
    }
}

#[test]
fn three_users_get_a_third_each() {
    let some = Load {
        connections: 20,
        ..CROWD
    };
    for (bottleneck, machine) in BOTTLENECKS {
        let (alone, rates) = alone_and_together(machine, CROWD, &[some, PAIR]);
        assert!(
            rates.iter().all(|&rate| rate > 0.28 * alone),
            "{bottleneck}"
        );
    }
}

#[test]
fn what_a_slow_user_leaves_goes_to_the_crowd() {
    // Celeborn's client sleeps for 50 ms once its window is full.
    let sleepy = Load {
        pause: SECOND / 20,
        ..CROWD
    };
    for (bottleneck, machine) in BOTTLENECKS {
        for crowd in [CROWD, sleepy] {
            let (alone, rates) = alone_and_together(machine, crowd, &[SLOW]);
            assert!(rates[0] + rates[1] > 0.95 * alone, "{bottleneck}");
        }
    }
}

#[test]
fn clients_that_sleep_between_windows_get_much_of_what_they_ask_for() {
    let sleepy = |load| Load {
        pause: SECOND / 20,
        ..load
    };
    for (bottleneck, machine) in BOTTLENECKS {
        let (alone, rates) = alone_and_together(machine, sleepy(CROWD), &[sleepy(PAIR)]);
        let demand = f64::from(2 * CLIENT_WINDOW * 20);
        let least = match bottleneck {
            // They leave it idle so often that sharing pauses. Without any, they get a hundredth.
            "link" => alone / 20.0,
            _ => demand.min(alone / 2.0) / 2.0,
        };
        assert!(rates[1] > least, "{bottleneck}");
        assert!(rates[0] + rates[1] > 0.8 * alone, "{bottleneck}");
    }
}

#[test]
fn a_user_on_a_stalled_disk_holds_up_no_other() {
    for (bottleneck, mut machine) in BOTTLENECKS {
        machine.disks[1] = 0.0;
        let stalled = Load { disk: 1, ..CROWD };
        let (alone, rates) = alone_and_together(machine, CROWD, &[stalled]);
        assert!(rates[1] == 0.0 && rates[0] > 0.95 * alone, "{bottleneck}");
    }
}

#[test]
fn users_behind_slow_links_of_their_own_are_soon_left_alone() {
    let mut model = Model::new(FAST);
    let behind_a_slow_link = |load| Load {
        link: 20.0,
        window: 2,
        ..load
    };
    model.join(behind_a_slow_link(CROWD));
    let alone = model.run(4)[0];
    model.join(behind_a_slow_link(PAIR));
    model.run(32);
    let rates = model.run(40);
    assert!(rates[0] > 0.97 * alone, "{rates:?} of {alone}");
}

#[test]
fn the_crowd_gets_everything_back_when_its_rival_ends() {
    for (bottleneck, machine) in BOTTLENECKS {
        let mut model = Model::new(machine);
        model.join(CROWD);
        model.join(PAIR);
        model.run(8);
        assert!(model.users[0].share.is_holding(), "{bottleneck}");
        model.users[1].load.pause = 1000 * SECOND;
        model.run(12);
        assert!(!model.users[0].share.is_holding(), "{bottleneck}");
    }
}

#[test]
fn a_share_ends_with_its_last_slot_and_connection() {
    let sharing = Sharing::new(1);
    let (share, connection) = (sharing.share(["t", "u", ""]), sharing.connection());
    let work = std::pin::pin!(std::future::pending::<()>());
    let mut task = Box::pin(connection.watch(work));
    connection.work_for(&share);
    assert!(futures_util::FutureExt::now_or_never(&mut task).is_none());
    connection.waker().wake();
    assert_eq!(sharing.threads[0].ready.load(Relaxed), 1);
    drop(task);
    drop(share);
    connection.waker().wake();
    sharing.end_period(0.0);
    assert_eq!(sharing.threads[0].ready.load(Relaxed), 0);
    assert!(sharing.shares.read().is_empty());
}
