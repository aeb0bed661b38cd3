//! The record of each certificate, and all of them as the consumers of a CA.

use std::collections::BTreeSet;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer, SourceId};
use certwheel_core::fleet::Title;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::{self, Record};

use super::{
    ConsumerVisitor, MAX_UPDATE_TRIES, Revision, StateStore, Unreadable, decode, encode, member_id,
};

pub fn record_document(id: &str) -> String {
    format!("cert.{id}.json")
}

pub fn record_id(document: &str) -> Option<&str> {
    document.strip_prefix("cert.")?.strip_suffix(".json")
}

impl StateStore {
    /// A record that never existed is empty. One that is damaged or gone is `lost`.
    pub async fn record(&self, id: &str) -> Result<(Record, Option<Revision>), Problem> {
        if let Some((title, _)) = Title::of_consumer(id) {
            return Ok((self.record_of_host(&title, id).await?, None));
        }
        let name = record_document(id);
        let Some(bytes) = self.backend.read(&name).await? else {
            return Ok((self.absent_record(id).await?, None));
        };
        let record = match decode(&bytes, record::VERSION) {
            Ok(record) => record,
            Err(Unreadable::Damaged) => Record {
                lost: true,
                ..Record::default()
            },
            Err(Unreadable::Newer(problem)) => return Err(problem.at(self.backend.place(&name))),
        };
        Ok((record, Some(Revision::of(&bytes))))
    }

    /// `None` if the record is no longer at the `expected` revision.
    pub async fn swap_record(
        &self,
        id: &str,
        record: &Record,
        expected: Option<&Revision>,
    ) -> Result<Option<Revision>, Problem> {
        if let Some((title, _)) = Title::of_consumer(id) {
            let cause: String = format!("{title} keeps this record itself");
            return Err(Problem::new(cause, "run this command there"));
        }
        let bytes = encode_record(record)?;
        let revision = Revision::of(&bytes);
        Ok(self
            .backend
            .swap(&record_document(id), expected, Some(bytes))
            .await?
            .then_some(revision))
    }

    pub async fn update_record(
        &self,
        id: &str,
        change: impl Fn(&mut Record),
    ) -> Result<Record, Problem> {
        for _ in 0..MAX_UPDATE_TRIES {
            let (mut record, revision) = self.record(id).await?;
            change(&mut record);
            if self
                .swap_record(id, &record, revision.as_ref())
                .await?
                .is_some()
            {
                return Ok(record);
            }
        }
        Err(self.keeps_changing(&record_document(id)))
    }

    pub async fn remove_record(
        &self,
        id: &str,
        is_spent: impl Fn(&Record) -> bool,
    ) -> Result<bool, Problem> {
        let (record, revision) = self.record(id).await?;
        if !is_spent(&record) {
            return Ok(false);
        }
        self.disenrol(id).await?;
        self.release(&[id]).await;
        let name: String = record_document(id);
        self.backend.swap(&name, revision.as_ref(), None).await
    }

    /// Returns the record as it is once the request is counted.
    pub async fn request_renewal(&self, id: &str, revokes: bool) -> Result<Record, Problem> {
        if let Some((title, certificate)) = Title::of_consumer(id) {
            self.request_renewal_of_host(&title, certificate).await?;
            return Ok(self.record(id).await?.0);
        }
        let (before, _) = self.record(id).await?;
        let to_revoke =
            |record: &Record| record.stored.as_ref().filter(|_| revokes).map(|it| it.leaf);
        let is_asked: bool = match to_revoke(&before) {
            Some(leaf) => self.backend.request_revocation(id, leaf).await?,
            None => self.backend.request_renewal(id).await?,
        };
        if is_asked {
            return Ok(Record {
                renewals_asked: before.renewals_asked + 1,
                ..before
            });
        }
        let ask = |record: &mut Record| {
            record.renewals_asked += 1;
            record.revocations.asked = to_revoke(record).or(record.revocations.asked);
            // The later request wins.
            record.rollback_asked = None;
        };
        self.update_record(id, ask).await
    }

    pub async fn request_rollback(&self, id: &str, leaf: Fingerprint) -> Result<(), Problem> {
        if !self.backend.request_rollback(id, leaf).await? {
            let ask = |record: &mut Record| record.rollback_asked = Some(leaf);
            self.update_record(id, ask).await?;
        }
        Ok(())
    }

    pub async fn consumers(&self) -> Result<Vec<Consumer>, Problem> {
        let mut all: Vec<Consumer> = Vec::new();
        self.each_consumer(None, &mut |consumer| all.push(consumer))
            .await
            .map(|()| all)
    }

    pub async fn each_consumer(
        &self,
        gate: Option<&Authority>,
        visit: ConsumerVisitor<'_>,
    ) -> Result<(), Problem> {
        self.each_record(visit).await?;
        if self.backend.has_hosts() {
            self.each_remote(gate, visit).await?;
        }
        self.backend.each_elsewhere(gate, visit).await
    }

    /// Those whose records are documents of their own here, and so not a hub's hosts.
    pub async fn own_consumers(&self) -> Result<Vec<Consumer>, Problem> {
        let mut all: Vec<Consumer> = Vec::new();
        self.each_record(&mut |consumer| all.push(consumer)).await?;
        Ok(all)
    }

    /// The name of a certificate of this machine that is under the built-in CA, if there is one.
    pub async fn own_under_built_in(&self) -> Result<Option<String>, Problem> {
        let consumers: Vec<Consumer> = self.own_consumers().await?;
        let mut records = consumers.into_iter().filter_map(|it| it.record.ok());
        let found = records.find(|it| !it.retired && it.ca() == Some(SourceId::BuiltIn));
        Ok(found.map(|record| record.about.name))
    }

    async fn each_record(&self, visit: ConsumerVisitor<'_>) -> Result<(), Problem> {
        let mut members: Vec<String> = Vec::new();
        let mut recorded: BTreeSet<String> = BTreeSet::new();
        let mut decode = |name: &str, bytes: Result<Vec<u8>, Problem>| {
            if let Some(id) = member_id(name) {
                return members.push(id.into());
            }
            recorded.extend(record_id(name).map(str::to_owned));
            let record = bytes.and_then(|bytes| decode_record(&bytes, &self.backend.place(name)));
            visit(Consumer {
                id: record_id(name).unwrap_or_default().to_owned(),
                record,
            });
        };
        let is_wanted = |name: &str| record_id(name).or(member_id(name)).is_some();
        self.backend.each_document(is_wanted, &mut decode).await?;
        for id in members.into_iter().filter(|id| !recorded.contains(id)) {
            // It may have been written, or removed with its member, since the list was made.
            let record: Result<Record, Problem> = self.record(&id).await.map(|(record, _)| record);
            if record != Ok(Record::default()) {
                visit(Consumer { id, record });
            }
        }
        Ok(())
    }
}

pub fn encode_record(record: &Record) -> Result<Vec<u8>, Problem> {
    encode(record, record.version())
}

pub fn decode_record(bytes: &[u8], place: &str) -> Result<Record, Problem> {
    decode(bytes, record::VERSION).map_err(|unreadable| match unreadable {
        Unreadable::Newer(problem) => problem.at(place),
        Unreadable::Damaged => Problem::new(
            format!("{place} is damaged"),
            "start its `certwheel run`, which writes it anew; if there is none, delete it and run `certwheel forget`",
        ),
    })
}
