//! A lookup that follows a Kafka topic from its start. A message with no value deletes its key.

use std::time::Duration;

use ogham_input::Messages;
use ogham_streams::Source;
use ogham_types::{LookupTable, Result};

use crate::feed::{Meter, Publisher};

const BATCH_BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_millis(100);

/// Returns only on a failure, or once the feed has stopped. `held` is the memory of the published table.
pub(crate) fn follow(topic: &Source, publisher: &Publisher, held: &mut Meter) -> Result<()> {
    let mut reader = topic.connect(None, true, &publisher.runtime)?;
    let ends = reader.latest().partitions;
    // The table is published once it has all that the topic held at the start.
    let mut filling = Some((LookupTable::new(), publisher.meter()));
    while !publisher.is_stopped() {
        let mut batch = Messages::default();
        reader.poll(&mut batch, BATCH_BYTES, PATIENCE)?;
        match &mut filling {
            Some((table, meter)) => apply(&batch, table, meter)?,
            None if batch.items.is_empty() => {}
            None => publisher.update(|table| apply(&batch, table, held))?,
        }
        let mut has_caught_up = || {
            let cursors = reader.cursors();
            ends.iter().all(|(partition, &end)| cursors.get(partition).and_then(|next| next.parse().ok()) >= Some(end))
        };
        if let Some((table, meter)) = filling.take_if(|_| has_caught_up()) {
            publisher.publish(table);
            *held = meter;
        }
    }
    Ok(())
}

/// As in Druid, a message with no key is passed over.
fn apply(batch: &Messages, table: &mut LookupTable, meter: &mut Meter) -> Result<()> {
    let text = |range| String::from_utf8_lossy(batch.bytes(range));
    batch.items.iter().filter_map(|message| Some((text(message.key.as_ref()?), message))).try_for_each(
        |(key, message)| meter.put(table, &key, (!message.is_tombstone).then(|| text(&message.value)).as_deref()),
    )
}
