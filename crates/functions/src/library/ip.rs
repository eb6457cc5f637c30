//! Functions of IP addresses. An IPv4 address is dotted text or an integer; an IPv6 address is text.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrow::array::{BooleanArray, Int64Array};
use ogham_types::{Error, Result, Type, quoted};

use super::rows::{build_text, row_kernel};
use super::{Args, Definition, text_kernel};
use crate::Expr;

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["IPV4_MATCH"],
        parameters: "address, subnet",
        summary: "Whether the address lies in a subnet in CIDR notation. False for null, or for what is no address.",
        example: ("IPV4_MATCH('10.1.2.3', '10.0.0.0/8')", "true"),
        bind: |args| {
            let subnet = Subnet::parse(args.text(1)?, Ipv4Addr::BITS, |text| parse_ipv4(text).map(u128::from))?;
            let kernel = row_kernel::<BooleanArray, _>("ipv4_match", move |row| {
                Some(Ok(row.long(0).is_some_and(|address| subnet.contains(address as u128))))
            });
            Ok(kernel.with_settings(format!("{subnet:?}")).call(vec![ipv4(&args)], Type::Boolean))
        },
    },
    Definition {
        names: &["IPV4_PARSE"],
        parameters: "address",
        summary: "The address as an integer. Null if it is no address.",
        example: ("IPV4_PARSE('0.0.1.2')", "258"),
        bind: |args| Ok(ipv4(&args)),
    },
    Definition {
        names: &["IPV4_STRINGIFY"],
        parameters: "address",
        summary: "The address as dotted text. Null if it is no address.",
        example: ("IPV4_STRINGIFY(258)", r#""0.0.1.2""#),
        bind: |args| {
            if args.get(0).ty().is_string() {
                // Druid keeps the text as it is written, with any leading zeros.
                return Expr::case(vec![(ipv4(&args).is_null(), Expr::NULL)], args.get(0));
            }
            Ok(build_text("ipv4_stringify", vec![ipv4(&args)], |row| {
                Some(Ok(Ipv4Addr::from_bits(row.long(0)? as u32).to_string()))
            }))
        },
    },
    Definition {
        names: &["IPV6_MATCH"],
        parameters: "address, subnet",
        summary: "Whether the address lies in a subnet in CIDR notation. False for null, or for what is no address.",
        example: ("IPV6_MATCH('2001:db8::1', '2001:db8::/32')", "true"),
        bind: |args| {
            let subnet = Subnet::parse(args.text(1)?, Ipv6Addr::BITS, parse_ipv6)?;
            let kernel = row_kernel::<BooleanArray, _>("ipv6_match", move |row| {
                Some(Ok(row.text(0).and_then(parse_ipv6).is_some_and(|address| subnet.contains(address))))
            });
            Ok(kernel.with_settings(format!("{subnet:?}")).call(args.of_types(&[Type::String])?, Type::Boolean))
        },
    },
];

/// The first argument as an integer of 32 bits, or null.
fn ipv4(args: &Args) -> Expr {
    let kernel = match args.get(0).ty().single() {
        Type::String => text_kernel::<Int64Array, _>("ipv4_parse", |text| parse_ipv4(text).map(i64::from)),
        Type::Long => row_kernel::<Int64Array, _>("ipv4_check", |row| {
            row.long(0).filter(|&address| u32::try_from(address).is_ok()).map(Ok)
        }),
        _ => return Expr::null(Type::Long),
    };
    kernel.call(vec![args.get(0)], Type::Long)
}

/// Druid takes leading zeros, which the standard library refuses.
fn parse_ipv4(text: &str) -> Option<u32> {
    let (mut parts, mut address) = (text.trim().split('.'), 0_u32);
    for _ in 0..4 {
        address = (address << 8) | u32::from(parse_byte(parts.next()?)?);
    }
    parts.next().is_none().then_some(address)
}

fn parse_ipv6(text: &str) -> Option<u128> {
    text.trim().parse().ok().map(Ipv6Addr::to_bits)
}

fn parse_byte(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

#[derive(Clone, Copy, Debug)]
struct Subnet {
    address: u128,
    host_bits: u32,
}

impl Subnet {
    fn parse(text: &str, address_bits: u32, parse_address: fn(&str) -> Option<u128>) -> Result<Self> {
        let subnet = text.split_once('/').and_then(|(address, prefix)| {
            let host_bits = address_bits.checked_sub(u32::from(parse_byte(prefix)?))?;
            Some(Self { address: parse_address(address)?, host_bits })
        });
        subnet.ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a subnet; write an address, a slash and a prefix length up to {address_bits}",
                quoted(text)
            ))
        })
    }

    fn contains(self, address: u128) -> bool {
        (address ^ self.address).unbounded_shr(self.host_bits) == 0
    }
}
