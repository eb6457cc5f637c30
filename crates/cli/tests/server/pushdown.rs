//! The fused scan agrees with the plain path, on random tables and queries. `SEED=n` runs another set.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::harness::{Server, lines, task};

const START_MS: i64 = 1_709_942_400_000; // 2024-03-09, the day before clocks change in the United States
const HOUR_MS: i64 = 3_600_000;

struct Generator(Rng);

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.usize(..choices.len())]
    }

    /// Doubles are multiples of a quarter, so that sums are exact in any order.
    fn row(&mut self, hours: std::ops::Range<i64>, spread: u32) -> Json {
        let random = &mut self.0;
        let tags: Vec<String> = (0..random.u8(..4)).map(|_| format!("t{}", random.u8(..5))).collect();
        let mut row = json!({
            "ts": START_MS + random.i64(hours.start * HOUR_MS..hours.end * HOUR_MS) / 1000 * 1000,
            "few": if random.u32(..4000) == 0 { "rare".into() } else { format!("f{}", random.u8(..4)) },
            "many": format!("m{}", random.u32(..spread)),
            "digits": random.i8(-3..12).to_string(),
            "tags": tags,
            "small": random.i64(-3..12),
            "wide": random.i64(-5..5) << random.u32(..36),
            "real": f64::from(random.i32(-40..400)) / 4.0,
            "single": f64::from(random.i32(..).rem_euclid(9)) / 2.0,
        });
        for column in ["few", "many", "small", "real", "wide"] {
            row[column] = if random.u8(..12) == 0 { Json::Null } else { row[column].take() };
        }
        row
    }

    /// Several loads, which differ in their columns, types and time chunks, and then a replace inside them.
    fn load_table(&mut self, server: &Server, name: &str, rows: usize) {
        for load in 0..4 {
            let (hours, granularity) =
                if load == 3 { (30..33, "hour") } else { (load * 12..load * 12 + 60, self.pick(&["day", "year"])) };
            let (count, spread) =
                (if load == 0 { rows } else { self.0.usize(1..rows.min(5000)) }, 1 << self.0.u32(1..14));
            let data = lines((0..count).map(|_| self.row(hours.clone(), spread)));
            let types = [
                ("few", "string"),
                ("many", "string"),
                ("digits", self.pick(&["string", "long"])),
                ("tags", "string"),
                ("small", "long"),
                ("wide", "long"),
                ("real", self.pick(&["double", "double", "long"])),
                ("single", "float"),
            ];
            let left_out = if load == 0 { types.len() } else { self.0.usize(..types.len() * 2) };
            let mut dimensions: Vec<Json> = types
                .iter()
                .enumerate()
                .filter(|(index, _)| *index != left_out)
                .map(|(_, (name, ty))| json!({"name": name, "type": ty}))
                .collect();
            self.0.shuffle(&mut dimensions);
            server.write("rows.json", data);
            let changes = json!({
                "dataSchema": {
                    "dimensionsSpec": {"useSchemaDiscovery": false, "dimensions": dimensions},
                    "granularitySpec": {"segmentGranularity": granularity},
                },
                "ioConfig": {"appendToExisting": load < 3, "inputSource": {"type": "local", "files": ["rows.json"]}},
            });
            server.load(&task(name, "", changes)).unwrap();
        }
    }

    fn number(&mut self) -> String {
        match self.0.u8(..12) {
            0 => format!("small * {} + wide", self.0.i8(-3..4)),
            1 => "real - small".into(),
            2 => format!("CASE WHEN {} THEN small ELSE 100 END", self.test(0)),
            3 => self
                .pick(&[
                    "LENGTH(many)",
                    "CAST(digits AS BIGINT)",
                    "CASE WHEN small <> 0 THEN 60 / small END",
                    "MV_LENGTH(tags)",
                    "small / 4 - MOD(wide, 3)",
                    "FLOOR(real / 7)",
                    "CASE WHEN real > 9 THEN 1 WHEN few = 'f1' THEN 2 END",
                ])
                .into(),
            _ => self.pick(&["small", "wide", "real", "single"]).into(),
        }
    }

    fn text(&mut self) -> String {
        self.pick(&[
            "few",
            "few",
            "many",
            "many",
            "tags",
            "UPPER(few)",
            "SUBSTRING(many, 1, 2)",
            "few || many",
            "tags || few",
            "COALESCE(few, 'f1')",
            "UPPER(tags)",
            "CASE WHEN small > 5 THEN few WHEN small <> 0 AND 9 / small > 2 THEN 'm1' ELSE LOWER(many) END",
            "'t' || CAST(small AS VARCHAR)",
            "CAST(digits AS VARCHAR)",
        ])
        .into()
    }

    fn text_literal(&mut self) -> String {
        format!("'{}'", self.pick(&["f1", "f2", "F1", "rare", "m1", "m10", "m5", "t1", "T3", "t4", "5", "", "zz"]))
    }

    fn time(&mut self) -> String {
        format!("MILLIS_TO_TIMESTAMP({})", START_MS + self.0.i64(-4..90 * 4) * HOUR_MS / 4)
    }

    fn test(&mut self, depth: u8) -> String {
        let operator = self.pick(&["=", "=", "<>", "<", "<=", ">", ">="]);
        let literal = |random: &mut Rng| {
            if random.bool() {
                random.i32(-4..13).to_string()
            } else {
                format!("{:.2}", f64::from(random.i32(-20..200)) / 8.0)
            }
        };
        match self.0.u8(..if depth == 0 { 10 } else { 17 }) {
            0 | 1 => format!("{} {operator} {}", self.text(), self.text_literal()),
            2 | 3 => format!(
                "{} {operator} {}",
                self.pick(&["small", "wide", "real", "single", "digits", "small + real"]),
                literal(&mut self.0)
            ),
            4 => format!(
                "{} IN ({}, {}, {})",
                self.text(),
                self.text_literal(),
                self.text_literal(),
                self.pick(&["'f3'", "NULL"])
            ),
            5 => format!(
                "{} IN ({})",
                self.pick(&["small", "real", "wide"]),
                (0..self.0.u8(1..30)).map(|_| literal(&mut self.0)).collect::<Vec<_>>().join(", ")
            ),
            6 if self.0.bool() => self
                .pick(&[
                    "MV_OVERLAP(tags, ARRAY['t1', 't3'])",
                    "MV_CONTAINS(tags, ARRAY['t0', 't4'])",
                    "MOD(small, 3) = 1",
                    "COALESCE(small, 2) > 1",
                ])
                .into(),
            6 => format!("{} IS NULL", self.pick(&["few", "tags", "small", "real", "single", "UPPER(many)"])),
            7 => format!("{} LIKE '{}'", self.text(), self.pick(&["%1", "%1%", "%m12%", "%1m1%", "m_", "f%", "%"])),
            8 => format!("__time {operator} {}", self.time()),
            9 => format!(
                "{} {operator} {}",
                self.pick(&[
                    "EXTRACT(HOUR FROM __time)",
                    "TIME_EXTRACT(__time, 'DAY', 'America/Chicago')",
                    "small - wide"
                ]),
                self.0.u8(..14)
            ),
            10 | 11 => format!("NOT ({})", self.test(depth - 1)),
            12 | 13 => format!("({} OR {})", self.test(depth - 1), self.test(depth - 1)),
            _ => format!("({} AND {})", self.test(depth - 1), self.test(depth - 1)),
        }
    }

    fn key(&mut self) -> String {
        let of_time = [
            "FLOOR(__time TO HOUR)",
            "TIME_FLOOR(__time, 'P1D', NULL, 'America/Chicago')",
            "EXTRACT(HOUR FROM __time)",
            "FLOOR(__time TO SECOND)",
            "__time",
        ];
        match self.0.u8(..7) {
            0..3 => self.text(),
            3 | 4 => self.number(),
            5 => self.pick(&of_time).into(),
            _ => self.test(0),
        }
    }

    fn aggregate(&mut self) -> String {
        let call = match self.0.u8(..10) {
            0 | 1 => "COUNT(*)".into(),
            2 => format!(
                "{}({})",
                self.pick(&["COUNT", "APPROX_COUNT_DISTINCT"]),
                self.pick(&["few", "many", "tags", "small"])
            ),
            3 => format!(
                "COUNT(DISTINCT {})",
                self.pick(&[
                    "few",
                    "many",
                    "tags",
                    "real",
                    "wide",
                    "UPPER(many)",
                    "FLOOR(__time TO DAY)",
                    "CASE WHEN small > 3 THEN many END"
                ])
            ),
            4 => format!(
                "{}({})",
                self.pick(&["MIN", "MAX", "EARLIEST", "LATEST"]),
                self.pick(&["many", "small", "real", "__time"])
            ),
            _ => format!("{}({})", self.pick(&["SUM", "SUM", "MIN", "MAX", "AVG"]), self.number()),
        };
        if self.0.u8(..4) == 0 { format!("{call} FILTER (WHERE {})", self.test(1)) } else { call }
    }

    fn query(&mut self, table: &str) -> String {
        let filter = if self.0.u8(..5) == 0 { String::new() } else { format!("WHERE {}", self.test(3)) };
        let (direction, limit) = (self.pick(&["ASC", "DESC"]), self.0.u32(1..60));
        let direction = format!("{direction} {}", self.pick(&["", "", "NULLS FIRST", "NULLS LAST"]));
        let joined = format!(
            "{table} {} JOIN (SELECT {} AS k, COUNT(*) AS n FROM {table} WHERE {} GROUP BY 1) AS j ON {} = k",
            self.pick(&["", "LEFT"]),
            self.pick(&["small", "real"]),
            self.test(0),
            self.pick(&["small", "small + 1", "single"])
        );
        match self.0.u8(..15) {
            10 => format!(
                "SELECT n / 50, {}, {} FROM {joined} {filter} GROUP BY 1, 2 LIMIT 3000",
                self.key(),
                self.aggregate()
            ),
            11 => format!(
                "SELECT {}, real, many FROM {table} {filter} ORDER BY 1 {direction} LIMIT {limit}",
                self.pick(&["real - small", "wide", "few", "single"])
            ),
            12 => format!("SELECT __time, few FROM {table} {filter} ORDER BY 1 {direction}, 2 LIMIT {limit}"),
            13 => format!(
                "SELECT tag, {} FROM {table} CROSS JOIN UNNEST(MV_TO_ARRAY(tags)) AS u (tag) {filter} GROUP BY 1 ORDER BY 1",
                self.aggregate()
            ),
            14 => format!(
                "SELECT {}, MAX(real) - MIN(small) FROM {table} {filter} GROUP BY 1 HAVING SUM(small) > {limit} ORDER BY 2 {direction}, 1 LIMIT 9",
                self.key()
            ),
            0 => format!(
                "SELECT __time FROM {table} {filter} ORDER BY __time {direction} LIMIT {limit} OFFSET {}",
                self.0.u8(..3)
            ),
            1 => format!(
                "SELECT {}, {} FROM {table} {filter} ORDER BY 1 {direction}, 2 LIMIT 500",
                self.number(),
                self.text()
            ),
            _ => {
                let keys: Vec<String> = (0..self.0.u8(..4)).map(|_| self.key()).collect();
                let aggregates: Vec<String> = (0..self.0.u8(1..4)).map(|_| self.aggregate()).collect();
                let grouping = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
                let ending = if self.0.bool() {
                    format!("ORDER BY {} {direction} LIMIT {limit}", keys.len() + 1)
                } else {
                    "LIMIT 3000".into()
                };
                format!("SELECT {} FROM {table} {filter} {grouping} {ending}", [keys, aggregates].concat().join(", "))
            }
        }
    }
}

fn agree(seed: u64, tables: usize, rows: usize, queries: usize) {
    let server = Server::start(&[]);
    let seed = seed + std::env::var("SEED").map_or(0, |seed| 1000 * seed.parse::<u64>().unwrap());
    let (mut generator, mut with_rows) = (Generator(Rng::with_seed(seed)), 0);
    for table in (0..tables).map(|index| format!("t{index}")) {
        generator.load_table(&server, &table, rows);
        for _ in 0..queries {
            let sql = generator.query(&table);
            let [fused, plain] = [true, false].map(|pushdown| server.query(&sql, json!({"pushdown": pushdown})));
            assert_eq!((fused.status, plain.status), (200, 200), "{sql}\n{}\n{}", fused.text, plain.text);
            assert!(fused.text == plain.text, "{sql}\nfused: {:.600}\nplain: {:.600}", fused.text, plain.text);
            with_rows += usize::from(fused.json() != json!([]));
        }
        // Three-valued logic: every row is in exactly one of the three.
        let (test, count) = (generator.test(2).replace("tags", "few"), |filter: &str| {
            server.sql(&format!("SELECT COUNT(*) FROM {table} WHERE {filter}"))[0][0].as_i64().unwrap()
        });
        assert_eq!(
            count(&test) + count(&format!("NOT ({test})")) + count(&format!("({test}) IS NULL")),
            count("TRUE"),
            "{test}"
        );
    }
    assert!(with_rows > tables * queries / 2, "most queries should find rows");
}

#[test]
fn on_tables_of_a_few_blocks() {
    agree(1, 5, 7000, 130);
}

#[test]
fn on_a_table_large_enough_for_every_core() {
    agree(2, 1, 300_000, 16);
}

#[test]
fn when_so_many_groups_are_ranked_in_a_pass_of_their_own() {
    let (server, mut random) = (Server::start(&[]), Rng::with_seed(3));
    let row = |_| json!({"ts": START_MS, "id": random.u32(..140_000), "n": random.u8(..9), "price": random.u8(..).checked_sub(9)});
    server.load(&task("t", &lines((0..300_000).map(row)), json!({}))).unwrap();
    let sql = "SELECT id, SUM(price), COUNT(*) FILTER (WHERE n > 4), SUM(n) FROM t GROUP BY 1 ORDER BY 4 DESC LIMIT 50";
    assert_eq!(server.sql(sql), server.query(sql, json!({"pushdown": false})).ok());
}
