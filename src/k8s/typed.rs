//! Fills a struct from JSON as Go does: null is a field's empty value.
//!
//! serde_json refuses such a null, and its errors quote the value, which in a kubeconfig may be a token. These
//! errors name only the place.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde_json::Value;

pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    T::deserialize(Placed { value, place: String::new() })
}

/// A value and where it is, as in `users[0].user.token`.
struct Placed<'a> {
    value: &'a Value,
    place: String,
}

impl Placed<'_> {
    fn must<T>(&self, what: &str) -> Result<T, Error> {
        let place = self.place.strip_prefix('.').unwrap_or("it");
        Err(de::Error::custom(format_args!("{place} must {what}")))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Placed<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for Placed<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_any(visitor).or_else(|_| self.must("be of another type"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_str(""),
            Value::String(text) => visitor.visit_str(text),
            _ => self.must("be text; put it in quotes"),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_bool(false),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            _ => self.must("be true or false, without quotes"),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !self.value.is_array() && !self.value.is_null() {
            return self.must("be a list");
        }
        let items = self.value.as_array().into_iter().flatten().enumerate();
        let placed = items.map(|(index, value)| Self { value, place: format!("{}[{index}]", self.place) });
        visitor.visit_seq(SeqDeserializer::new(placed))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !self.value.is_object() && !self.value.is_null() {
            return self.must("hold keys and values");
        }
        let entries = self.value.as_object().into_iter().flatten();
        let placed = entries
            .map(|(key, value)| (key.as_str(), Self { value, place: format!("{}.{key}", self.place) }));
        visitor.visit_map(MapDeserializer::new(placed))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct enum identifier ignored_any
    }
}
