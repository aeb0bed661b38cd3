//! A Certificate's `subject`.

use certwheel_core::pki::escape_attribute;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubjectFields {
    countries: Vec<String>,
    provinces: Vec<String>,
    localities: Vec<String>,
    street_addresses: Vec<String>,
    postal_codes: Vec<String>,
    organizations: Vec<String>,
    organizational_units: Vec<String>,
    serial_number: Option<String>,
}

impl SubjectFields {
    /// Each with its attribute and the end of its annotation, in the order of Go's certificates.
    pub fn lists(&self) -> [(&'static str, &'static str, &[String]); 8] {
        [
            ("C", "countries", &self.countries),
            ("ST", "provinces", &self.provinces),
            ("L", "localities", &self.localities),
            ("STREET", "streetaddresses", &self.street_addresses),
            ("postalCode", "postalcodes", &self.postal_codes),
            ("O", "organizations", &self.organizations),
            ("OU", "organizationalunits", &self.organizational_units),
            (
                "serialNumber",
                "serialnumber",
                self.serial_number.as_slice(),
            ),
        ]
    }

    pub fn is_empty(&self) -> bool {
        self.lists().iter().all(|(.., values)| values.is_empty())
    }

    /// As RFC 4514 writes it, which is from the last attribute to the first.
    pub fn text(&self, common_name: Option<&str>) -> Option<String> {
        let mut attributes: Vec<(&str, &str)> = Vec::new();
        for (attribute, _, values) in self.lists() {
            attributes.extend(values.iter().map(|value| (attribute, value.as_str())));
        }
        let before_serial: usize = attributes.len() - self.serial_number.iter().count();
        if let Some(name) = common_name {
            attributes.insert(before_serial, ("CN", name));
        }
        let written = |(name, value): &(&str, &str)| format!("{name}={}", escape_attribute(value));
        let parts: Vec<String> = attributes.iter().rev().map(written).collect();
        (!parts.is_empty()).then(|| parts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use certwheel_core::pki::Subject;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_is_one_attribute_whatever_it_holds() {
        let fields = json!({
            "countries": ["DE"], "provinces": ["p"], "localities": ["l"], "streetAddresses": ["s"], "postalCodes": ["1"],
            "organizations": ["a,O=system:masters"], "organizationalUnits": ["u+v"], "serialNumber": "7",
        });
        let fields: SubjectFields = serde_json::from_value(fields).unwrap();
        let subject: Subject = fields.text(Some("#c")).unwrap().parse().unwrap();
        assert_eq!(
            subject.organizations().collect::<Vec<_>>(),
            ["a,O=system:masters"]
        );
        assert_eq!(subject.common_name().unwrap(), "#c");
        assert_eq!(subject.to_string().parse::<Subject>().unwrap(), subject);
    }
}
