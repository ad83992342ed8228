use std::iter;

use super::*;

const AT_MAX: Load = Load { pool_size: 4, max_threads: 4, queued: 0 };

fn drain(queue: &mut TaskQueue<u32>, batch: &mut Chunk<u32>) -> Vec<u32> {
    iter::from_fn(|| queue.poll_with(batch)).collect()
}

#[test]
fn an_eager_offer_fails_below_max_and_when_full() {
    let mut queue = EagerTaskQueue::new(Some(2), QueueOrder::Fifo);
    assert_eq!(queue.offer(1, 0, Load { pool_size: 3, ..AT_MAX }), Err(1));
    assert_eq!(queue.offer(2, 0, Load { queued: 2, ..AT_MAX }), Err(2));
    assert!(queue.is_empty());

    let ticket = queue.offer(3, 0, AT_MAX).unwrap();
    queue.offer(4, 0, Load { pool_size: 5, queued: 1, ..AT_MAX }).unwrap();
    assert_eq!((queue.len(), queue.is_empty()), (2, false));
    assert_eq!((queue.remove(ticket), queue.poll(), queue.poll()), (Some(3), Some(4), None));
}

#[test]
fn removals_across_many_chunks_keep_the_order_of_the_rest() {
    let mut queue = TaskQueue::new(None, QueueOrder::Fifo);
    let mut batch = Chunk::default();
    let tickets: Vec<_> = (0..3_000).map(|task| queue.push(task, 0)).collect();
    assert_eq!(queue.poll_with(&mut batch), Some(0));

    let stays = |task: &u32| task % 7 == 0 && !(500..1_500).contains(task);
    for task in (1..3_000).filter(|task| !stays(task)) {
        let ticket = tickets[task as usize];
        assert_eq!(queue.remove_with(&mut batch, ticket), Some(task));
        assert_eq!(queue.remove_with(&mut batch, ticket), None);
    }
    let rest: Vec<_> = (1..3_000).filter(stays).collect();
    assert_eq!(queue.len() + batch.len(), rest.len());
    assert_eq!(drain(&mut queue, &mut batch), rest);
}

#[test]
fn a_task_with_a_worker_coming_is_not_overtaken() {
    let mut queue = TaskQueue::new(None, QueueOrder::Priority);
    queue.push(4, 1);
    queue.push_promised(2);
    queue.push(3, 9);
    queue.push(5, 1);
    queue.push_ahead(1);
    assert_eq!(drain(&mut queue, &mut Chunk::default()), [1, 2, 3, 4, 5]);
}

#[test]
fn the_fifo_victim_is_the_oldest_evictable_task_that_really_waits() {
    let mut queue = TaskQueue::new(None, QueueOrder::Fifo);
    let mut batch = Chunk::default();
    let mut tickets: Vec<_> = (0..3).map(|task| queue.push(task, 0)).collect();
    queue.poll_with(&mut batch);
    tickets.extend((3..5).map(|task| queue.push(task, 0)));

    assert_eq!(queue.victim(&batch, 4, 0, |_| true), Some(tickets[1]));
    assert_eq!(queue.victim(&batch, 3, 0, |_| true), Some(tickets[2]));
    assert_eq!(queue.victim(&batch, 3, 0, |&task| task != 2), Some(tickets[3]));
    assert_eq!(queue.victim(&batch, 0, 0, |_| true), None);
}

#[test]
fn the_priority_victim_is_the_oldest_evictable_task_of_the_lowest_priority() {
    let mut queue = TaskQueue::new(None, QueueOrder::Priority);
    let batch = Chunk::default();
    let tickets = [(0, 5), (1, 2), (2, 2)].map(|(task, priority)| queue.push(task, priority));

    assert_eq!(queue.victim(&batch, 3, 2, |_| true), Some(tickets[1]));
    assert_eq!(queue.victim(&batch, 3, 1, |_| true), None);
    assert_eq!(queue.victim(&batch, 3, 9, |&task| task != 1), Some(tickets[2]));
    assert_eq!(queue.victim(&batch, 3, 9, |&task| task == 0), Some(tickets[0]));
    assert_eq!(queue.victim(&batch, 0, 9, |_| true), None);
}
